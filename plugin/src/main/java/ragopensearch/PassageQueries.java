package ragopensearch;

import java.io.IOException;
import java.io.StringReader;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.lucene.analysis.standard.StandardTokenizer;
import org.apache.lucene.analysis.tokenattributes.CharTermAttribute;
import org.opensearch.core.ParseField;
import org.opensearch.core.common.bytes.BytesReference;
import org.opensearch.core.xcontent.NamedXContentRegistry;
import org.opensearch.index.query.AbstractQueryBuilder;
import org.opensearch.index.query.IntervalMode;
import org.opensearch.index.query.IntervalQueryBuilder;
import org.opensearch.index.query.IntervalsSourceProvider;
import org.opensearch.index.query.MatchNoneQueryBuilder;
import org.opensearch.index.query.QueryBuilder;
import org.opensearch.index.query.QueryBuilders;
import org.opensearch.script.Script;
import org.opensearch.script.ScriptType;
import org.opensearch.search.SearchService;
import org.opensearch.search.aggregations.AggregationBuilder;
import org.opensearch.search.aggregations.bucket.global.GlobalAggregationBuilder;
import org.opensearch.search.aggregations.bucket.terms.MultiTermsAggregationBuilder;
import org.opensearch.search.aggregations.bucket.terms.SignificantTermsAggregationBuilder;
import org.opensearch.search.aggregations.bucket.terms.TermsAggregationBuilder;
import org.opensearch.search.builder.SearchSourceBuilder;
import org.opensearch.search.internal.ShardSearchRequest;
import org.opensearch.search.sort.ScoreSortBuilder;

/** The queries for an index of passages. They follow {@code rag_opensearch/store/search.py}. */
final class PassageQueries {
  private static final String VECTOR = "vector";
  private static final int MIN_BEAM = 512;
  private static final int MAX_BEAM = 10_000;
  // Each takes two of Lucene's 1,024 clauses.
  private static final int MAX_TERMS = 256;
  private static final int LONGEST_RUN = 24;
  private static final Pattern UNSPACED =
      Pattern.compile(
          "[\\p{IsHan}\\u3041-\\u30ff\\uff66-\\uff9f\\p{IsHangul}"
              + "\\p{IsThai}\\p{IsLao}\\p{IsKhmer}\\p{IsMyanmar}]");
  private static final Pattern PAIR =
      Pattern.compile(String.format("(?=%1$s)\\X(?=(?=%1$s)(\\X))", UNSPACED));
  private static final float TITLE_WEIGHT = 1.3f;
  private static final String PLACEHOLDER = "given";

  private final NamedXContentRegistry registry;

  PassageQueries(NamedXContentRegistry registry) {
    this.registry = registry;
  }

  /** Both {@code k} and {@code ef_search}: twice the hits up to the end of the page. */
  static int beam(SearchSourceBuilder source) {
    return (int) Math.min(MAX_BEAM, Math.max(MIN_BEAM, 2 * pageEnd(source)));
  }

  static long pageEnd(SearchSourceBuilder source) {
    long size = source.size() < 0 ? SearchService.DEFAULT_SIZE : source.size();
    return Math.max(0, source.from()) + size;
  }

  /** Both, as filters. The first may be null. */
  static QueryBuilder both(QueryBuilder first, QueryBuilder second) {
    return first == null ? second : QueryBuilders.boolQuery().filter(first).filter(second);
  }

  /** What decides the order of a search that runs as it was sent. */
  static SearchSourceBuilder asSent(SearchSourceBuilder sent, QueryBuilder among) {
    QueryBuilder shown = sent.aggregations() == null ? both(sent.postFilter(), among) : among;
    var source = new SearchSourceBuilder().query(sent.query()).postFilter(shown);
    if (sent.sorts() != null) {
      sent.sorts().forEach(source::sort);
    }
    return sent.searchAfter() == null ? source : source.searchAfter(sent.searchAfter());
  }

  /** A hybrid query cannot be wrapped, so this is a post filter unless aggregations must obey it. */
  static void narrow(SearchSourceBuilder source, QueryBuilder filter) {
    if (source.aggregations() == null) {
      source.postFilter(both(source.postFilter(), filter));
    } else {
      var query = source.query() == null ? QueryBuilders.matchAllQuery() : source.query();
      source.query(QueryBuilders.boolQuery().must(query).filter(filter));
    }
  }

  /** Whether a part of the reply would come from documents that no query can keep out. */
  static boolean readsPastQuery(SearchSourceBuilder source) {
    var aggregations = source.aggregations();
    return source.suggest() != null
        || aggregations != null && anyReadsPastQuery(aggregations.getAggregatorFactories());
  }

  private static boolean anyReadsPastQuery(Collection<AggregationBuilder> aggregations) {
    return aggregations.stream()
        .anyMatch(
            each ->
                each instanceof GlobalAggregationBuilder
                    || listsEveryTerm(each)
                    || anyReadsPastQuery(each.getSubAggregations()));
  }

  private static boolean listsEveryTerm(AggregationBuilder aggregation) {
    if (aggregation instanceof TermsAggregationBuilder) {
      return ((TermsAggregationBuilder) aggregation).minDocCount() == 0;
    }
    if (aggregation instanceof MultiTermsAggregationBuilder) {
      return ((MultiTermsAggregationBuilder) aggregation).minDocCount() == 0;
    }
    return aggregation instanceof SignificantTermsAggregationBuilder
        && ((SignificantTermsAggregationBuilder) aggregation).bucketCountThresholds().getMinDocCount()
            == 0;
  }

  static QueryBuilder exact(List<?> vector, QueryBuilder filter) {
    Map<String, Object> options =
        Map.of("field", VECTOR, "query_value", vector, "space_type", "innerproduct");
    return QueryBuilders.scriptScoreQuery(
        both(filter, QueryBuilders.existsQuery(VECTOR)),
        new Script(ScriptType.INLINE, "knn", "knn_score", options));
  }

  /** Made by the k-NN plugin's own parser, so that none of its classes is needed here. */
  QueryBuilder nearest(List<?> vector, QueryBuilder filter, int beam) throws IOException {
    var options =
        Map.of(
            "vector", vector,
            "k", beam,
            "method_parameters", Map.of("ef_search", beam),
            "filter", Map.of(PLACEHOLDER, Map.of()));
    // The parser gets the very filter, since not every query survives being printed and parsed.
    var placeholder =
        new NamedXContentRegistry.Entry(
            QueryBuilder.class,
            new ParseField(PLACEHOLDER),
            parser -> {
              parser.skipChildren();
              return filter;
            });
    byte[] json = Json.write(Map.of(VECTOR, options));
    try (var parser = Json.parser(json, new NamedXContentRegistry(List.of(placeholder)))) {
      parser.nextToken();
      return registry.parseNamedObject(QueryBuilder.class, "knn", parser, null);
    }
  }

  /** Scores n / (n + 1) for each word that occurs n times. Hidden passages would move BM25. */
  static QueryBuilder lexical(String question, QueryBuilder filter) {
    var words = words(question);
    var fields =
        QueryBuilders.disMaxQuery()
            .add(anyIn("title", words).boost(TITLE_WEIGHT))
            .add(anyIn("text", words))
            .tieBreaker(0.5f);
    return QueryBuilders.boolQuery().must(fields).filter(filter);
  }

  private static QueryBuilder anyIn(String field, Set<String> words) {
    // An empty `should` would match everything.
    var any = QueryBuilders.boolQuery().should(new MatchNoneQueryBuilder());
    for (String word : words) {
      var match = new IntervalsSourceProvider.Match(word, 0, IntervalMode.ORDERED, null, null, null);
      any.should(new IntervalQueryBuilder(field, match));
    }
    return any;
  }

  /** The words, and then each pair of characters where no space divides words. */
  private static Set<String> words(String question) {
    var parts = new ArrayList<String>();
    try (var tokenizer = new StandardTokenizer()) {
      var word = tokenizer.addAttribute(CharTermAttribute.class);
      tokenizer.setReader(new StringReader(question));
      tokenizer.reset();
      while (tokenizer.incrementToken()) {
        parts.add(word.toString());
      }
    } catch (IOException impossible) {
      throw new UncheckedIOException(impossible);
    }
    PAIR.matcher(question).results().forEach(pair -> parts.add(pair.group() + pair.group(1)));
    var words = new LinkedHashSet<String>();
    int room = MAX_TERMS;
    for (String part : parts) {
      // The analyser makes a term of each such character.
      int terms = UNSPACED.matcher(part).find() ? part.length() : 1;
      if (terms <= Math.min(room, LONGEST_RUN) && words.add(part)) {
        room -= terms;
      }
    }
    return words;
  }

  /** OpenSearch applies an alias's filter only after k-NN, which can leave none of the k. */
  QueryBuilder withAliasFilters(QueryBuilder filter, List<PassageIndices.Target> targets) {
    if (targets.stream().allMatch(target -> target.filteringAliases == null)) {
      return filter;
    }
    var anyIndex = QueryBuilders.boolQuery();
    for (var target : targets) {
      var thisIndex =
          QueryBuilders.boolQuery().filter(QueryBuilders.termQuery("_index", target.name()));
      if (target.filteringAliases != null) {
        thisIndex.filter(
            ShardSearchRequest.parseAliasFilter(
                this::parse, target.metadata, target.filteringAliases));
      }
      anyIndex.should(thisIndex);
    }
    return both(filter, anyIndex);
  }

  private QueryBuilder parse(BytesReference json) throws IOException {
    try (var parser = Json.parser(BytesReference.toBytes(json), registry)) {
      return AbstractQueryBuilder.parseInnerQueryBuilder(parser);
    }
  }

  static boolean sortsByField(SearchSourceBuilder source) {
    var sorts = source.sorts();
    return sorts != null && !sorts.isEmpty() && !(sorts.get(0) instanceof ScoreSortBuilder);
  }

  /** Call before the query is replaced: inside a k-NN clause it highlights nothing. */
  static void keepHighlights(SearchSourceBuilder source) {
    var highlighter = source.highlighter();
    if (highlighter != null && highlighter.highlightQuery() == null) {
      highlighter.highlightQuery(source.query());
    }
  }

  /** Leaves the vector out of {@code _source}, unless the search says what it wants there. */
  static void hideVector(SearchSourceBuilder source) {
    var chosen = source.fetchSource();
    if (chosen == null) {
      // Either of these turns `_source` off, and naming excludes would turn it on again.
      if (source.storedFields() == null && source.scriptFields() == null) {
        source.fetchSource(null, VECTOR);
      }
    } else if (chosen.fetchSource()
        && chosen.includes().length == 0
        && chosen.excludes().length > 0) {
      var excludes = new ArrayList<>(List.of(chosen.excludes()));
      excludes.add(VECTOR);
      source.fetchSource(null, excludes.toArray(new String[0]));
    }
  }
}

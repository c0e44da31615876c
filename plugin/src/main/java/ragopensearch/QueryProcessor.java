package ragopensearch;

import java.util.List;
import java.util.Objects;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.core.action.ActionListener;
import org.opensearch.index.query.MatchNoneQueryBuilder;
import org.opensearch.index.query.QueryBuilder;
import org.opensearch.index.query.QueryBuilders;
import org.opensearch.search.builder.SearchSourceBuilder;
import org.opensearch.search.pipeline.AbstractProcessor;
import org.opensearch.search.pipeline.PipelineProcessingContext;
import org.opensearch.search.pipeline.SearchRequestProcessor;
import ragopensearch.PassageIndices.Target;
import ragopensearch.RecordCheck.Ranking;

/**
 * {@code rag_query}: searches our current passages for the question, within the caller's query.
 *
 * <p>A pipeline may ignore a failure and go on. So the search is changed only at the end, and only
 * to a query that holds the caller's, or that matches nothing.
 */
final class QueryProcessor extends AbstractProcessor implements SearchRequestProcessor {
  static final String TYPE = "rag_query";

  private final Parts node;
  private final PassageQueries queries;

  QueryProcessor(
      String tag, String description, boolean ignoreFailure, Parts node, PassageQueries queries) {
    super(tag, description, ignoreFailure);
    this.node = node;
    this.queries = queries;
  }

  @Override
  public String getType() {
    return TYPE;
  }

  @Override
  public SearchRequest processRequest(SearchRequest search) {
    throw new UnsupportedOperationException(TYPE + " is asynchronous");
  }

  @Override
  public void processRequestAsync(
      SearchRequest search, PipelineProcessingContext context, ActionListener<SearchRequest> next) {
    RagRequest rag = RagRequest.of(search);
    List<Target> targets = rag == null ? List.of() : node.indices.targets(search);
    boolean remote = rag != null && PassageIndices.reachesRemote(search);
    if (!remote && targets.stream().allMatch(it -> it.passages == null && it.records == null)) {
      next.onResponse(search);
      return;
    }
    if (PassageQueries.readsPastQuery(search.source())) {
      refuse(
          search,
          "A suggester, a `global` aggregation or a `min_doc_count` of 0 ignores the query, and "
              + "would show passages that are no longer current. Leave it out.",
          next);
      return;
    }
    // A wildcard that also covers one must not stop the search of the others.
    if (!remote && targets.stream().allMatch(node.indices::hasSourceSecurity)) {
      refuse(search, PassageIndex.SOURCE_SECURITY, next);
      return;
    }
    SearchState state = SearchState.of(context);
    ActionListener<SearchRequest> closed =
        ActionListener.delegateResponse(
            next,
            (listener, failure) -> {
              search.source().query(new MatchNoneQueryBuilder());
              listener.onFailure(failure);
            });
    if (targets.stream().anyMatch(node.indices::hasSourceSecurity)) {
      state.warnings.add(PassageIndex.SOURCE_SECURITY);
    } else if (targets.stream().anyMatch(it -> it.passages == null && it.records != null)) {
      state.warnings.add(
          "An attached index was left out, as only its source knows what was revoked. Search that.");
    }
    if (rag.wantsKnn() && !remote && targets.stream().allMatch(it -> it.passages != null)) {
      searchByMeaning(search, rag.question(), targets, state, closed);
      return;
    }
    if (rag.wantsKnn() && targets.stream().anyMatch(target -> target.passages != null)) {
      state.warnings.add(
          "The query ran as it was sent, without k-NN. Search indices of passages on their own.");
    }
    searchAsSent(search, targets, state, closed);
  }

  private static void refuse(SearchRequest search, String why, ActionListener<SearchRequest> next) {
    search.source(new SearchSourceBuilder().query(new MatchNoneQueryBuilder()));
    next.onFailure(new IllegalArgumentException("[" + TYPE + "] " + why));
  }

  private void searchAsSent(
      SearchRequest search,
      List<Target> targets,
      SearchState state,
      ActionListener<SearchRequest> next) {
    var source = search.source();
    ActionListener<QueryBuilder> narrow =
        ActionListener.map(
            next,
            current -> {
              PassageQueries.narrow(source, current);
              return search;
            });
    Ranking ranking = among -> PassageQueries.asSent(source, among);
    new RecordCheck(node.reads, search, targets, ranking, state.warnings, narrow).start();
  }

  private void searchByMeaning(
      SearchRequest search,
      String question,
      List<Target> targets,
      SearchState state,
      ActionListener<SearchRequest> next) {
    var source = search.source();
    if (PassageQueries.sortsByField(source)) {
      state.warnings.add("The hits follow `sort`, not the question. Remove it for a better answer.");
    }
    QueryBuilder asked = Objects.requireNonNullElse(source.query(), QueryBuilders.matchAllQuery());
    node.calls.<Ranking>run(
        state,
        deadline -> {
          List<?> vector = encode(question, targets, deadline);
          QueryBuilder filter = queries.withAliasFilters(asked, targets);
          return new VectorRanking(queries, vector, filter, source, targets);
        },
        cause -> {
          state.warnings.add("The hits are by shared words, not k-NN. " + cause);
          return among ->
              new SearchSourceBuilder()
                  .query(PassageQueries.lexical(question, PassageQueries.both(asked, among)));
        },
        ActionListener.wrap(
            ranking -> {
              var narrow = ranked(search, ranking, next);
              new RecordCheck(node.reads, search, targets, ranking, state.warnings, narrow).start();
            },
            next::onFailure));
  }

  private static ActionListener<QueryBuilder> ranked(
      SearchRequest search, Ranking ranking, ActionListener<SearchRequest> next) {
    return ActionListener.map(
        next,
        current -> {
          QueryBuilder query = ranking.over(current).query();
          PassageQueries.keepHighlights(search.source());
          PassageQueries.hideVector(search.source().query(query));
          return search;
        });
  }

  private List<?> encode(String question, List<Target> targets, long deadline) throws Exception {
    PassageIndex first = targets.get(0).passages;
    if (!targets.stream().allMatch(other -> other.passages.fingerprint.equals(first.fingerprint))) {
      throw new RagFailure("The indices have different encoders. Search them one at a time.");
    }
    List<?> vector = node.service.encode(question, first.fingerprint, deadline);
    if (vector.size() != first.dimension) {
      throw new RagFailure("The service's vector does not fit this index. Check rag.service.url.");
    }
    return vector;
  }
}

package ragopensearch;

import static org.opensearch.index.query.QueryBuilders.boolQuery;
import static org.opensearch.index.query.QueryBuilders.existsQuery;
import static org.opensearch.index.query.QueryBuilders.termsQuery;
import static org.opensearch.index.query.QueryBuilders.wildcardQuery;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import org.opensearch.OpenSearchStatusException;
import org.opensearch.action.get.MultiGetItemResponse;
import org.opensearch.action.get.MultiGetRequest;
import org.opensearch.action.get.MultiGetResponse;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.action.search.SearchResponse;
import org.opensearch.action.support.ContextPreservingActionListener;
import org.opensearch.common.hash.MessageDigests;
import org.opensearch.common.util.concurrent.ThreadContext;
import org.opensearch.core.action.ActionListener;
import org.opensearch.core.rest.RestStatus;
import org.opensearch.index.query.QueryBuilder;
import org.opensearch.search.SearchHit;
import org.opensearch.search.builder.SearchSourceBuilder;
import org.opensearch.search.fetch.subphase.FetchSourceContext;
import org.opensearch.search.pipeline.SearchPipelineService;
import ragopensearch.PassageIndices.Target;

/**
 * Finds a search's candidates, reads their records, and gives a filter for the current passages.
 *
 * <p>It comes before the search, so that a dead passage is in no inner hit, later page or verbose
 * output, whatever fields the search asks for. It follows {@code rag_opensearch/store/search.py}.
 */
final class RecordCheck {
  private static final int MAX_ROUNDS = 4;
  private static final FetchSourceContext RECORD_FIELDS =
      new FetchSourceContext(
          true, new String[] {"write", "acl_version", "deleted", "acl.public"}, null);

  /** The node's client. Its class is in different packages in OpenSearch 2 and 3. */
  static final class Reads {
    final BiConsumer<SearchRequest, ActionListener<SearchResponse>> search;
    final BiConsumer<MultiGetRequest, ActionListener<MultiGetResponse>> get;
    final ThreadContext context;

    Reads(
        BiConsumer<SearchRequest, ActionListener<SearchResponse>> search,
        BiConsumer<MultiGetRequest, ActionListener<MultiGetResponse>> get,
        ThreadContext context) {
      this.search = search;
      this.get = get;
      this.context = context;
    }
  }

  interface Ranking {
    /** The search's order, over the passages that {@code among} matches. */
    SearchSourceBuilder over(QueryBuilder among) throws IOException;

    /** True if that search may have missed passages, which it will find from now on. */
    default boolean widen(SearchResponse found) {
      return false;
    }
  }

  private final Reads reads;
  private final SearchRequest search;
  private final Ranking ranking;
  private final List<String> warnings;
  private final ActionListener<QueryBuilder> done;

  /** By index of passages, the alias of its records. */
  private final Map<String, String> records = new HashMap<>();

  private final List<String> withoutRecords = new ArrayList<>();
  private final Map<String, Set<String>> documentsRead = new HashMap<>();

  /** What a passage carries when it has its record's text and ACL. */
  private final Set<String> stamps = new HashSet<>();

  private boolean metHidden;

  RecordCheck(
      Reads reads,
      SearchRequest search,
      List<Target> targets,
      Ranking ranking,
      List<String> warnings,
      ActionListener<QueryBuilder> done) {
    this.reads = reads;
    this.search = search;
    this.ranking = ranking;
    this.warnings = warnings;
    this.done = done;
    for (Target target : targets) {
      if (target.records == null) {
        withoutRecords.add(target.name());
      } else if (target.passages != null) {
        records.put(target.name(), target.records);
      }
    }
  }

  void start() {
    try {
      round(1);
    } catch (IOException | RuntimeException failure) {
      done.onFailure(failure);
    }
  }

  /** Runs as the searcher, so that the security plugin's rules choose the candidates. */
  private void round(int number) throws IOException {
    if (records.isEmpty()) {
      done.onResponse(allowed());
      return;
    }
    SearchSourceBuilder asked = search.source();
    SearchSourceBuilder source =
        ranking
            .over(number == 1 ? termsQuery("_index", records.keySet()) : notRuledOut())
            .size(PassageQueries.beam(asked))
            .trackTotalHits(false)
            .storedField("_none_")
            .pointInTimeBuilder(asked.pointInTimeBuilder());
    List.of("doc_id", "write", "acl_version").forEach(source::docValueField);
    var candidates =
        new SearchRequest(PassageIndices.localNames(search), source)
            .indicesOptions(search.indicesOptions())
            .searchType(search.searchType())
            .routing(search.routing())
            .preference(search.preference())
            .pipeline(SearchPipelineService.NOOP_PIPELINE_ID);
    reads.search.accept(
        candidates,
        asSearcher(ActionListener.wrap(found -> readRecords(found, number), done::onFailure)));
  }

  private void readRecords(SearchResponse found, int round) throws IOException {
    var request = new MultiGetRequest().realtime(true);
    for (SearchHit hit : found.getHits()) {
      String document = value(hit, "doc_id");
      var read = documentsRead.computeIfAbsent(hit.getIndex(), index -> new HashSet<>());
      if (document != null && read.add(document)) {
        var item = new MultiGetRequest.Item(recordsOf(hit.getIndex()), recordId(document));
        request.add(item.fetchSourceContext(RECORD_FIELDS));
      }
    }
    if (request.getItems().isEmpty()) {
      endRound(found, round);
      return;
    }
    ActionListener<MultiGetResponse> listener =
        asSearcher(
            ActionListener.wrap(
                response -> {
                  response.forEach(this::note);
                  endRound(found, round);
                },
                failure -> done.onFailure(unreadable())));
    // As the node: the searcher may have no right to the records, and under the security plugin's
    // document or field rules would get them only as of the last refresh.
    ThreadContext.StoredContext searcher = reads.context.stashContext();
    try (searcher) {
      reads.get.accept(request, listener);
    }
  }

  /** Whoever creates an index writes its {@code _meta}, so that may not name another's records. */
  private String recordsOf(String index) {
    String alias = records.get(index);
    if (!alias.startsWith(index.split("~")[0] + "~records~")) {
      throw unreadable();
    }
    return alias;
  }

  private void note(MultiGetItemResponse item) {
    if (item.isFailed()) {
      throw unreadable();
    }
    Map<String, Object> record = item.getResponse().getSourceAsMap();
    if (!Boolean.FALSE.equals(Json.at(record, "deleted"))) {
      return;
    }
    // A hidden document has no ACL.
    if (Json.at(record, "acl", "public") instanceof Boolean) {
      stamps.add(record.get("write") + ":" + record.get("acl_version"));
    } else {
      metHidden = true;
    }
  }

  private void endRound(SearchResponse found, int round) throws IOException {
    SearchHit[] hits = found.getHits().getHits();
    long current =
        Arrays.stream(hits)
            .filter(hit -> stamps.contains(value(hit, "write") + ":" + value(hit, "acl_version")))
            .count();
    boolean whole =
        !ranking.widen(found)
            && (current >= PassageQueries.pageEnd(search.source()) || current == hits.length);
    if (!whole && round < MAX_ROUNDS) {
      round(round + 1);
      return;
    }
    if (!whole) {
      warnings.add(
          "Hits may be missing: many passages could not be matched with their records. Run "
              + "`rag-opensearch doctor`, and let this account see doc_id, write, acl_version and "
              + "stamp.");
    }
    done.onResponse(allowed());
  }

  private QueryBuilder notRuledOut() {
    var any = boolQuery().should(termsQuery("stamp", stamps));
    for (String index : records.keySet()) {
      var read = termsQuery("doc_id", documentsRead.getOrDefault(index, Set.of()));
      any.should(boolQuery().filter(termsQuery("_index", index)).mustNot(read));
    }
    var left = boolQuery().filter(termsQuery("_index", records.keySet())).filter(any);
    // Only where it helps, as it matches nothing if field rules hide the ACL.
    return metHidden ? left.filter(existsQuery("acl.public")) : left;
  }

  /** It names what may pass, so that an alias which moves meanwhile lets nothing through. */
  private QueryBuilder allowed() {
    var allowed =
        boolQuery()
            .should(termsQuery("stamp", stamps))
            .should(termsQuery("_index", withoutRecords));
    if (PassageIndices.reachesRemote(search)) {
      // Another cluster's records cannot be read from here, so its passages are left out.
      var passages = wildcardQuery("_index", "*:*~passages~*");
      allowed.should(boolQuery().filter(wildcardQuery("_index", "*:*")).mustNot(passages));
    }
    return allowed;
  }

  private <T> ActionListener<T> asSearcher(ActionListener<T> listener) {
    return ContextPreservingActionListener.wrapPreservingContext(listener, reads.context);
  }

  private static String value(SearchHit hit, String field) {
    var values = hit.getFields().get(field);
    Object value = values == null ? null : values.getValue();
    return value == null ? null : value.toString();
  }

  private static String recordId(String document) {
    byte[] digest = MessageDigests.sha256().digest(document.getBytes(StandardCharsets.UTF_8));
    return MessageDigests.toHexString(digest);
  }

  private static OpenSearchStatusException unreadable() {
    return new OpenSearchStatusException(
        "The passages' records could not be read, so none is shown. Try again, or run "
            + "`rag-opensearch doctor`.",
        RestStatus.SERVICE_UNAVAILABLE);
  }
}

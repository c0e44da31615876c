package ragopensearch;

import java.util.List;
import java.util.Objects;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.core.action.ActionListener;
import org.opensearch.index.query.QueryBuilder;
import org.opensearch.index.query.QueryBuilders;
import org.opensearch.search.pipeline.AbstractProcessor;
import org.opensearch.search.pipeline.PipelineProcessingContext;
import org.opensearch.search.pipeline.SearchRequestProcessor;
import ragopensearch.PassageIndices.Target;

/**
 * {@code rag_query}: searches our passages for the question, within the caller's query.
 *
 * <p>A pipeline may ignore a failure and go on. So the search is changed only at the end, and only
 * to a query that holds the caller's.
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
    List<Target> targets = rag != null && rag.wantsKnn() ? node.indices.targets(search) : List.of();
    if (targets.stream().allMatch(target -> target.passages == null)) {
      next.onResponse(search);
      return;
    }
    SearchState state = SearchState.of(context);
    if (targets.stream().anyMatch(target -> target.passages == null)) {
      state.warnings.add(
          "The query ran as it was sent, without k-NN. Search indices of passages on their own.");
      next.onResponse(search);
      return;
    }
    var source = search.source();
    QueryBuilder filter = Objects.requireNonNullElse(source.query(), QueryBuilders.matchAllQuery());
    if (PassageQueries.sortsByField(source)) {
      state.warnings.add("The hits follow `sort`, not the question. Remove it for a better answer.");
    }
    int beam = PassageQueries.beam(source);
    node.calls.run(
        state,
        deadline ->
            queries.nearest(
                encode(rag.question(), targets, deadline),
                queries.withAliasFilters(filter, targets),
                beam),
        cause -> {
          state.warnings.add("The hits are from BM25, not k-NN. " + cause);
          return PassageQueries.lexical(rag.question(), filter);
        },
        ActionListener.map(
            next,
            query -> {
              PassageQueries.keepHighlights(source);
              PassageQueries.hideVector(source.query(query));
              return search;
            }));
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

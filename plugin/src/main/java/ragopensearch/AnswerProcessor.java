package ragopensearch;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.action.search.SearchResponse;
import org.opensearch.core.action.ActionListener;
import org.opensearch.search.SearchHit;
import org.opensearch.search.pipeline.AbstractProcessor;
import org.opensearch.search.pipeline.PipelineProcessingContext;
import org.opensearch.search.pipeline.SearchResponseProcessor;

/** {@code rag_answer}: answers from the reply's own hits. It never fails the search. */
final class AnswerProcessor extends AbstractProcessor implements SearchResponseProcessor {
  static final String TYPE = "rag_answer";

  private final Parts node;
  private final FieldChoice defaults;

  AnswerProcessor(
      String tag, String description, boolean ignoreFailure, Parts node, FieldChoice defaults) {
    super(tag, description, ignoreFailure);
    this.node = node;
    this.defaults = defaults;
  }

  @Override
  public String getType() {
    return TYPE;
  }

  @Override
  public SearchResponse processResponse(SearchRequest search, SearchResponse response) {
    throw new UnsupportedOperationException(TYPE + " is asynchronous");
  }

  @Override
  public void processResponseAsync(
      SearchRequest search,
      SearchResponse response,
      PipelineProcessingContext context,
      ActionListener<SearchResponse> next) {
    RagRequest rag = RagRequest.of(search);
    if (rag == null) {
      next.onResponse(response);
      return;
    }
    SearchState state = SearchState.of(context);
    if (search.source().size() == 0) {
      state.warnings.add("With a size of 0 there are no hits to answer from. Raise it.");
    }
    node.calls.<Map<String, Object>>run(
        state,
        deadline -> answer(rag, response.getHits().getHits(), deadline),
        cause -> Map.of("error", cause),
        ActionListener.map(next, content -> reply(content, state.warnings).addTo(response)));
  }

  private Map<String, Object> answer(RagRequest rag, SearchHit[] hits, long deadline)
      throws Exception {
    // `rag_query` keeps these out, but a pipeline need not have it.
    if (node.indices.anyHasSourceSecurity(hits)) {
      throw new RagFailure(PassageIndex.SOURCE_SECURITY);
    }
    FieldChoice choice = rag.fieldChoice().orElse(defaults);
    // One more than fits shows that some were left out.
    var texts = new HitReader(choice, node.indices::holds).read(hits, AnswerBody.MAX_HITS + 1);
    if (texts.isEmpty() && hits.length > 0) {
      throw new RagFailure(
          "No hit has text"
              + (choice.fields.isEmpty() ? "" : " in " + Text.wellFormed(choice.fields.toString()))
              + ". Name text fields in ext.rag.fields, and return them in _source or fields.");
    }
    var body = AnswerBody.of(rag.forService(), texts);
    var answer = new LinkedHashMap<>(node.service.answer(body.json, deadline));
    if (body.truncated) {
      answer.put("truncated", true);
    }
    return answer;
  }

  private static RagReply reply(Map<String, Object> content, List<String> warnings) {
    var whole = new LinkedHashMap<>(content);
    if (!warnings.isEmpty()) {
      whole.put("warnings", List.copyOf(warnings));
    }
    return new RagReply(whole);
  }
}

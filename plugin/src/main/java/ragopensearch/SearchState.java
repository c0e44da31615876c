package ragopensearch;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.opensearch.search.pipeline.PipelineProcessingContext;

/** What the processors of one search share. They run one after another. */
final class SearchState {
  private static final String KEY = "rag_opensearch.state";

  final List<String> warnings = new ArrayList<>();

  /** All calls draw on one timeout, so that a dead service is waited for once. */
  Duration waited = Duration.ZERO;

  static SearchState of(PipelineProcessingContext context) {
    // A script processor can put anything under this key.
    if (!(context.getAttribute(KEY) instanceof SearchState)) {
      context.setAttribute(KEY, new SearchState());
    }
    return (SearchState) context.getAttribute(KEY);
  }
}

package ragopensearch;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Map;
import org.opensearch.action.search.SearchResponse;
import org.opensearch.core.common.io.stream.StreamInput;
import org.opensearch.core.common.io.stream.StreamOutput;
import org.opensearch.core.xcontent.XContentBuilder;
import org.opensearch.search.SearchExtBuilder;
import org.opensearch.search.aggregations.InternalAggregations;
import org.opensearch.search.internal.InternalSearchResponse;
import org.opensearch.search.profile.SearchProfileShardResults;

/** A reply's {@code ext.rag}: an answer or an error. */
final class RagReply extends SearchExtBuilder {
  /** Its name between nodes, where {@code rag} is the request's. */
  static final String NAME = "rag_reply";

  private final Map<String, Object> content;

  RagReply(Map<String, Object> content) {
    this.content = content;
  }

  RagReply(StreamInput in) throws IOException {
    this(in.readMap());
  }

  /** A copy of the response with this in it, as a response's exts cannot be changed. */
  SearchResponse addTo(SearchResponse response) {
    var sections = response.getInternalResponse();
    var exts = new ArrayList<>(sections.getSearchExtBuilders());
    exts.removeIf(ext -> ext instanceof RagReply);
    exts.add(this);
    return new SearchResponse(
        new InternalSearchResponse(
            sections.hits(),
            (InternalAggregations) sections.aggregations(),
            sections.suggest(),
            sections.profile().isEmpty() ? null : new SearchProfileShardResults(sections.profile()),
            sections.timedOut(),
            sections.terminatedEarly(),
            sections.getNumReducePhases(),
            exts,
            sections.getProcessorResult()),
        response.getScrollId(),
        response.getTotalShards(),
        response.getSuccessfulShards(),
        response.getSkippedShards(),
        response.getTook().millis(),
        response.getPhaseTook(),
        response.getShardFailures(),
        response.getClusters(),
        response.pointInTimeId());
  }

  @Override
  public String getWriteableName() {
    return NAME;
  }

  @Override
  public void writeTo(StreamOutput out) throws IOException {
    out.writeMap(content);
  }

  @Override
  public XContentBuilder toXContent(XContentBuilder builder, Params params) throws IOException {
    return builder.field(RagRequest.NAME, content);
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof RagReply && content.equals(((RagReply) other).content);
  }

  @Override
  public int hashCode() {
    return content.hashCode();
  }
}

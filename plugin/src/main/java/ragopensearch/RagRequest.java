package ragopensearch;

import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.core.common.ParsingException;
import org.opensearch.core.common.io.stream.StreamInput;
import org.opensearch.core.common.io.stream.StreamOutput;
import org.opensearch.core.xcontent.XContentBuilder;
import org.opensearch.core.xcontent.XContentParser;
import org.opensearch.search.SearchExtBuilder;

/** A search's {@code ext.rag}. It is checked when parsed, where no pipeline option can hide it. */
final class RagRequest extends SearchExtBuilder {
  static final String NAME = "rag";
  static final int MAX_QUESTION = 2000;
  static final int MAX_K = 20;
  private static final List<String> KEYS =
      List.of(
          "question", "fields", "title_field", "url_field", "updated_field", "mode", "length", "k",
          "knn");

  // Sorted, as these bytes are part of the request cache's key.
  private final Map<String, Object> options;

  RagRequest(Map<String, Object> options) {
    this.options = new TreeMap<>(options);
    for (String key : options.keySet()) {
      require(KEYS.contains(key), "unknown key [" + Text.cut(key, 100) + "]; the keys are " + KEYS);
    }
    checkQuestion(options.get("question"));
    require(
        isAbsentOr("mode", "sequence", "token", "fusion"),
        "[mode] must be sequence, token or fusion");
    require(
        isAbsentOr("length", "auto", "short", "sentences"),
        "[length] must be auto, short or sentences");
    Object k = options.getOrDefault("k", 1);
    require(
        k instanceof Integer && (int) k >= 1 && (int) k <= MAX_K,
        "[k] must be a whole number from 1 to " + MAX_K);
    require(options.getOrDefault("knn", true) instanceof Boolean, "[knn] must be true or false");
    fieldChoice();
  }

  RagRequest(StreamInput in) throws IOException {
    this(in.readMap());
  }

  static RagRequest parse(XContentParser parser) throws IOException {
    var location = parser.getTokenLocation();
    try {
      require(
          parser.currentToken() == XContentParser.Token.START_OBJECT,
          "must be an object with a [question]");
      return new RagRequest(parser.map());
    } catch (IllegalArgumentException invalid) {
      throw new ParsingException(location, "[ext.rag] " + Text.wellFormed(invalid.getMessage()));
    }
  }

  /** Null for a search that asks no question. */
  static RagRequest of(SearchRequest search) {
    if (search.source() != null) {
      for (SearchExtBuilder ext : search.source().ext()) {
        if (ext instanceof RagRequest) {
          return (RagRequest) ext;
        }
      }
    }
    return null;
  }

  private static void checkQuestion(Object question) {
    require(question instanceof String, "[question] is required, and must be a string");
    require(!((String) question).isBlank(), "[question] is empty");
    int length = Text.length((String) question);
    require(
        length <= MAX_QUESTION,
        "[question] has " + length + " characters; the limit is " + MAX_QUESTION);
  }

  private boolean isAbsentOr(String key, Object... choices) {
    // Not List.of, whose contains throws on null.
    return !options.containsKey(key) || Arrays.asList(choices).contains(options.get(key));
  }

  private static void require(boolean condition, String complaint) {
    if (!condition) {
      throw new IllegalArgumentException(complaint);
    }
  }

  String question() {
    return Text.wellFormed((String) options.get("question"));
  }

  boolean wantsKnn() {
    return !Boolean.FALSE.equals(options.get("knn"));
  }

  FieldChoice fieldChoice() {
    return FieldChoice.take(new HashMap<>(options));
  }

  /** The options that the service reads. */
  Map<String, Object> forService() {
    var chosen = new TreeMap<>(options);
    chosen.keySet().retainAll(List.of("mode", "length", "k"));
    chosen.put("question", question());
    return chosen;
  }

  @Override
  public String getWriteableName() {
    return NAME;
  }

  @Override
  public void writeTo(StreamOutput out) throws IOException {
    out.writeMap(options);
  }

  @Override
  public XContentBuilder toXContent(XContentBuilder builder, Params params) throws IOException {
    return builder.field(NAME, options);
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof RagRequest && options.equals(((RagRequest) other).options);
  }

  @Override
  public int hashCode() {
    return options.hashCode();
  }
}

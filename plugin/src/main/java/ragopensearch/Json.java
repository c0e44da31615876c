package ragopensearch;

import java.io.IOException;
import java.util.Map;
import org.opensearch.common.xcontent.json.JsonXContent;
import org.opensearch.core.common.bytes.BytesReference;
import org.opensearch.core.xcontent.DeprecationHandler;
import org.opensearch.core.xcontent.NamedXContentRegistry;
import org.opensearch.core.xcontent.XContentParser;

/** JSON objects as bytes. */
final class Json {
  private Json() {}

  static byte[] write(Map<String, ?> object) throws IOException {
    return BytesReference.toBytes(BytesReference.bytes(JsonXContent.contentBuilder().map(object)));
  }

  static XContentParser parser(byte[] json, NamedXContentRegistry registry) throws IOException {
    return JsonXContent.jsonXContent.createParser(
        registry, DeprecationHandler.IGNORE_DEPRECATIONS, json);
  }

  /** The object with its keys in order. Anything but one whole object gives an empty one. */
  static Map<String, Object> readOrEmpty(byte[] json) {
    try (var parser = parser(json, NamedXContentRegistry.EMPTY)) {
      if (parser.nextToken() != XContentParser.Token.START_OBJECT) {
        return Map.of();
      }
      var object = parser.mapOrdered();
      return parser.nextToken() == null ? object : Map.of();
    } catch (IOException | RuntimeException garbled) {
      return Map.of();
    }
  }

  /** The value under nested objects' keys, or null. */
  static Object at(Object json, String... keys) {
    for (String key : keys) {
      json = json instanceof Map ? ((Map<?, ?>) json).get(key) : null;
    }
    return json;
  }
}

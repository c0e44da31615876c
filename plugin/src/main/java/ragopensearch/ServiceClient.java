package ragopensearch;

import java.net.URI;
import java.util.List;
import java.util.Map;

/** The service's two calls. Both block, so they run in {@link Calls}. */
final class ServiceClient {
  private static final int MAX_MESSAGE = 500;

  private final Http http = new Http();
  private final String url;
  private volatile String secret;

  ServiceClient(String url, String secret) {
    this.url = url;
    this.secret = secret;
  }

  void useSecret(String secret) {
    this.secret = secret;
  }

  Map<String, Object> answer(byte[] body, long deadline) throws Exception {
    var answer = post("/v1/plugin/answer", body, deadline);
    if (answer.get("abstained") instanceof Boolean && answer.get("citations") instanceof List) {
      return answer;
    }
    throw garbled("an answer");
  }

  List<?> encode(String question, String fingerprint, long deadline) throws Exception {
    byte[] body = Json.write(Map.of("question", question, "fingerprint", fingerprint));
    Object found = post("/v1/plugin/encode", body, deadline).get("vector");
    List<?> vector = found instanceof List ? (List<?>) found : List.of();
    if (vector.isEmpty() || !vector.stream().allMatch(ServiceClient::isFinite)) {
      throw garbled("a vector");
    }
    return vector;
  }

  private static boolean isFinite(Object value) {
    return value instanceof Number && Float.isFinite(((Number) value).floatValue());
  }

  private Map<String, Object> post(String path, byte[] body, long deadline) throws Exception {
    String token = secret;
    if (url.isEmpty()) {
      throw new RagFailure("This node has no service. Set rag.service.url in opensearch.yml.");
    }
    if (token.isEmpty()) {
      throw new RagFailure("This node has no secret. Add rag.service.secret to its keystore.");
    }
    var response = http.post(URI.create(url + path), token, body, deadline);
    var reply = Json.readOrEmpty(response.body());
    if (response.statusCode() != 200) {
      throw refusal(response.statusCode(), reply, token);
    }
    return reply;
  }

  private static RagFailure refusal(int status, Map<String, Object> reply, String token) {
    if ("restricted".equals(Json.at(reply, "error", "type"))) {
      return new RagFailure(
          "The service's generator was trained on restricted passages. To let it answer every"
              + " search, start the service with --share-with everyone.");
    }
    if (status == 401 || status == 403) {
      return new RagFailure(
          "The service refused this node's secret. Make rag.service.secret match the service's.");
    }
    if (status == 409) {
      // The service's own words name encoders: index metadata, which a searcher may not read.
      return new RagFailure(
          "The service has another encoder than the one that built this index. Serve that one.");
    }
    Object said = Json.at(reply, "error", "message");
    String detail =
        said instanceof String
            ? ": " + Text.cut(((String) said).replace(token, "[secret]"), MAX_MESSAGE)
            : ". Check rag.service.url and the service's log.";
    return new RagFailure("The service replied " + status + Text.wellFormed(detail));
  }

  private static RagFailure garbled(String expected) {
    return new RagFailure("The service's reply is not " + expected + ". Check rag.service.url.");
  }
}

package ragopensearch;

import java.io.IOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.security.PrivilegedActionException;
import java.security.PrivilegedExceptionAction;
import java.time.Duration;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeoutException;
import org.apache.logging.log4j.LogManager;
import org.opensearch.SpecialPermission;
import org.opensearch.common.util.concurrent.OpenSearchExecutors;

/** Blocking POSTs over kept-alive connections. An interrupt closes the call's connection. */
final class Http {
  static final int MAX_REPLY_BYTES = 1 << 20;

  private HttpClient client;

  // AccessController is the one way to claim the plugin's policy on both OpenSearch 2 and 3.
  @SuppressWarnings("removal")
  HttpResponse<byte[]> post(URI url, String token, byte[] json, long deadline) throws Exception {
    var request =
        HttpRequest.newBuilder(url)
            .header("Authorization", "Bearer " + token)
            .header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofByteArray(json));
    PrivilegedExceptionAction<HttpResponse<byte[]>> send = () -> send(request, deadline, true);
    SpecialPermission.check();
    try {
      return java.security.AccessController.doPrivileged(send);
    } catch (PrivilegedActionException wrapper) {
      throw wrapper.getException();
    }
  }

  private HttpResponse<byte[]> send(HttpRequest.Builder request, long deadline, boolean mayRepeat)
      throws RagFailure, TimeoutException {
    // Before Java 16 an interrupt leaves the connection open. This and `hangUp` close it there.
    request.timeout(Duration.ofNanos(Math.max(1, deadline - System.nanoTime())).plusMillis(100));
    var body = new BoundedBody(MAX_REPLY_BYTES);
    try {
      var response = client().send(request.build(), headers -> body);
      checkSize(body);
      return response;
    } catch (InterruptedException | HttpTimeoutException late) {
      body.hangUp();
      throw new TimeoutException();
    } catch (IOException broken) {
      checkSize(body);
      // The service may close an idle connection just as it is reused. Its calls change nothing.
      if (mayRepeat && !body.began() && !(broken instanceof ConnectException)) {
        return send(request, deadline, false);
      }
      throw explain(broken);
    }
  }

  private static void checkSize(BoundedBody body) throws RagFailure {
    if (body.overflowed()) {
      throw new RagFailure("The service's reply is larger than 1 MiB. Check rag.service.url.");
    }
  }

  /** An exception's own message may hold the address, which is not the searcher's to see. */
  private static RagFailure explain(IOException broken) {
    LogManager.getLogger(Http.class).debug("A call to the service failed", broken);
    String cause =
        broken instanceof ConnectException
            ? "The service could not be reached"
            : "The connection to the service failed (" + broken.getClass().getSimpleName() + ")";
    return new RagFailure(cause + ". Check that it is running, and rag.service.url.");
  }

  /** Made on first use: it starts a thread and loads the JDK's trust store. */
  private synchronized HttpClient client() {
    if (client == null) {
      // The security manager of OpenSearch 2 forbids the kind of thread that it makes by default.
      var threads = OpenSearchExecutors.daemonThreadFactory("rag_http");
      client =
          HttpClient.newBuilder()
              .executor(Executors.newCachedThreadPool(threads))
              .version(HttpClient.Version.HTTP_1_1)
              .followRedirects(HttpClient.Redirect.NEVER)
              .proxy(HttpClient.Builder.NO_PROXY)
              .build();
    }
    return client;
  }
}

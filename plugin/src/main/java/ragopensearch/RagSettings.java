package ragopensearch;

import java.net.URI;
import java.net.URISyntaxException;
import java.time.Duration;
import org.opensearch.common.settings.SecureSetting;
import org.opensearch.common.settings.Setting;
import org.opensearch.common.settings.Setting.Property;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.unit.TimeValue;
import org.opensearch.core.common.settings.SecureString;

/** The node's settings. Any searcher can define a processor, so these are not its options. */
final class RagSettings {
  static final Setting<String> URL =
      Setting.simpleString("rag.service.url", Property.NodeScope, Property.Filtered);
  static final Setting<SecureString> SECRET =
      SecureSetting.secureString("rag.service.secret", null);
  static final Setting<TimeValue> TIMEOUT =
      Setting.timeSetting(
          "rag.service.timeout",
          TimeValue.timeValueSeconds(15),
          TimeValue.timeValueMillis(1),
          Property.NodeScope);

  private RagSettings() {}

  /** The base URL without a final slash, or "" if there is none. */
  static String url(Settings settings) {
    String url = URL.get(settings);
    if (!url.isEmpty() && !isBaseUrl(url)) {
      // The value is left out: it may hold a password.
      throw new IllegalArgumentException(
          "[rag.service.url] must be like http://HOST:PORT or https://HOST/PATH, with no "
              + "credentials, query or fragment. The secret belongs in the keystore.");
    }
    return url.replaceFirst("/+$", "");
  }

  private static boolean isBaseUrl(String text) {
    try {
      var url = new URI(text);
      return ("http".equals(url.getScheme()) || "https".equals(url.getScheme()))
          && url.getHost() != null
          && url.getPort() <= 65_535
          && url.getRawUserInfo() == null
          && url.getRawQuery() == null
          && url.getRawFragment() == null;
    } catch (URISyntaxException malformed) {
      return false;
    }
  }

  /** The secret, or "" if there is none. The keystore is open only at start and on a reload. */
  static String secret(Settings settings) {
    try (SecureString stored = SECRET.get(settings)) {
      return headerValue(stored.toString());
    }
  }

  /** Checked here, as the HTTP client's own complaint about a header would quote it. */
  static String headerValue(String secret) {
    if (!secret.strip().matches("[ -~]*")) {
      throw new IllegalArgumentException(
          "[rag.service.secret] must be printable ASCII. Add it to the keystore again.");
    }
    return secret.strip();
  }

  static Duration timeout(Settings settings) {
    return Duration.ofMillis(TIMEOUT.get(settings).millis());
  }
}

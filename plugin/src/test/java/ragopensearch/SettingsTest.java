package ragopensearch;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.opensearch.common.settings.Settings;

class SettingsTest {
  private static String url(String value) {
    return RagSettings.url(Settings.builder().put("rag.service.url", value).build());
  }

  private static String complaint(ServiceClient client) {
    return assertThrows(RagFailure.class, () -> client.encode("q", "f", 0)).getMessage();
  }

  @Test
  void aUrlMayHaveAPath() {
    assertEquals("https://rag.example/base", url("https://rag.example/base/"));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "http://me:hunter2@rag.example",
        "http://rag.example?key=hunter2",
        "http://rag.example:99999/hunter2",
        "file:///hunter2",
        "hunter2:8250",
        "http://hunter2 "
      })
  void anyOtherUrlIsRefusedWithoutBeingQuoted(String value) {
    var refusal = assertThrows(IllegalArgumentException.class, () -> url(value));
    assertFalse(refusal.getMessage().contains("hunter2"));
  }

  @Test
  void aSecretMustFitInAHeader() {
    assertEquals("hunter2", RagSettings.headerValue("hunter2\n"));
    var refusal =
        assertThrows(IllegalArgumentException.class, () -> RagSettings.headerValue("hunter2\nx"));
    assertFalse(refusal.getMessage().contains("hunter2"));
  }

  @Test
  void theSecretIsReadOnlyFromTheKeystore() {
    var plain = Settings.builder().put("rag.service.secret", "hunter2").build();
    assertThrows(IllegalArgumentException.class, () -> RagSettings.secret(plain));
  }

  @Test
  void aMissingSettingIsNamedInsteadOfCalling() {
    assertTrue(complaint(new ServiceClient("", "secret")).contains("rag.service.url"));
    var client = new ServiceClient("http://rag.invalid", "secret");
    client.useSecret("");
    assertTrue(complaint(client).contains("rag.service.secret"));
  }
}

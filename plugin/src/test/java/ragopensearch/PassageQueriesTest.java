package ragopensearch;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class PassageQueriesTest {
  private static Optional<PassageIndex> index(String meta) {
    return PassageIndex.read(Json.readOrEmpty(Fixtures.json("{'_meta': " + meta + "}")));
  }

  @Test
  void theBeamCoversThePageWithinTheLimitOfKnn() throws IOException {
    assertEquals(512, PassageQueries.beam(Fixtures.source("{}")));
    assertEquals(2020, PassageQueries.beam(Fixtures.source("{'from': 1000}")));
    assertEquals(
        10_000, PassageQueries.beam(Fixtures.source("{'from': 2147483647, 'size': 2147483647}")));
  }

  @Test
  void hidingTheVectorNeverTurnsTheSourceOn() throws IOException {
    var source = Fixtures.source("{'script_fields': {'one': {'script': '1'}}}");
    PassageQueries.hideVector(source);
    assertNull(source.fetchSource());
  }

  @Test
  void onlyPassagesOfAKnownFormatAreOurs() {
    String encoder = "'encoder': {'fingerprint': 'f', 'dimension': 2}";
    assertEquals(2, index("{'rag_opensearch': {'format': 1, " + encoder + "}}").get().dimension);
    assertTrue(index("{'rag_opensearch': {'format': 2, " + encoder + "}}").isEmpty());
    assertTrue(index("{'rag_opensearch': {'format': 1}}").isEmpty());
    assertTrue(index("{'rag_opensearch': 'damaged'}").isEmpty());
  }

  @Test
  void theCurrentFormatMustSayThatItHasNoSource() {
    String start = "{'rag_opensearch': {'encoder': {'fingerprint': 'f', 'dimension': 2}, ";
    assertTrue(index(start + "'format': 3, 'source': null}}").isPresent());
    assertTrue(index(start + "'format': 3, 'source': {'source': 'wiki'}}}").isEmpty());
    assertTrue(index(start + "'format': 3}}").isEmpty());
    assertTrue(index(start + "'format': 4, 'source': null}}").isEmpty());
  }
}

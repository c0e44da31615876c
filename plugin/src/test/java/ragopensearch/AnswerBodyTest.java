package ragopensearch;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class AnswerBodyTest {
  private static HitText hit(Map<String, List<String>> fields) {
    return new HitText("index", "id", null, null, new TreeMap<>(fields), Map.of());
  }

  private static AnswerBody body(HitText... hits) throws IOException {
    return AnswerBody.of(Map.of(), List.of(hits));
  }

  /** The values of every field of every hit. */
  private static List<List<?>> sent(AnswerBody body) {
    return ((List<?>) Json.readOrEmpty(body.json).get("hits"))
        .stream()
            .flatMap(hit -> ((List<?>) Json.at(hit, "fields")).stream())
            .map(field -> (List<?>) Json.at(field, "values"))
            .collect(Collectors.toList());
  }

  @Test
  void sharesUseTheBudgetAndLeaveNoClaimBehindALargerShare() {
    assertArrayEquals(new long[] {5, 1, 4}, FairShares.of(10, new long[] {50, 1, 50}));
    var random = new Random(1);
    for (int round = 0; round < 500; round++) {
      long[] claims = random.longs(1 + random.nextInt(8), 0, 40).toArray();
      long budget = random.nextInt(200);
      long[] shares = FairShares.of(budget, claims);
      assertEquals(Math.min(budget, Arrays.stream(claims).sum()), Arrays.stream(shares).sum());
      long largest = Arrays.stream(shares).max().orElseThrow();
      for (int i = 0; i < claims.length; i++) {
        assertTrue(shares[i] == claims[i] || (shares[i] < claims[i] && shares[i] >= largest - 1));
      }
    }
  }

  @Test
  void textAtTheLimitIsSentWhole() throws IOException {
    var values = Arrays.asList("é".repeat(AnswerBody.MAX_TEXT - 1), null, "😀");
    var body = body(hit(Map.of("a", values)));
    assertFalse(body.truncated);
    assertEquals(List.of(values), sent(body));
  }

  @Test
  void textIsSharedAmongHitsAndThenAmongFields() throws IOException {
    var huge = List.of("x".repeat(AnswerBody.MAX_TEXT), "lost");
    var body = body(hit(Map.of("a", huge, "b", huge)), hit(Map.of("a", huge)));
    assertTrue(body.truncated);
    var quarter = List.of("x".repeat(AnswerBody.MAX_TEXT / 4));
    assertEquals(List.of(quarter, quarter, List.of(quarter.get(0).repeat(2))), sent(body));
  }

  @Test
  void valuesAreSharedToo() throws IOException {
    var many = Collections.nCopies(AnswerBody.MAX_VALUES, "x");
    var body = body(hit(Map.of("a", many)), hit(Map.of("a", List.of("y", "z"))));
    assertTrue(body.truncated);
    assertEquals(List.of(many.subList(2, many.size()), List.of("y", "z")), sent(body));
  }

  @Test
  void escapesAndLongNamesCannotPassTheLimitInBytes() throws IOException {
    var fields = new TreeMap<String, List<String>>();
    for (int i = 0; i < AnswerBody.MAX_VALUES; i++) {
      fields.put("n".repeat(1000) + i, List.of("\0".repeat(100)));
    }
    var body = body(hit(fields));
    assertTrue(body.truncated);
    assertTrue(body.json.length <= AnswerBody.MAX_BYTES);
    assertFalse(sent(body).isEmpty());
  }

  @Test
  void loneSurrogatesAreReplacedInPlaceAndPairsAreNeverSplit() throws IOException {
    assertEquals("a😀", Text.cut("a😀😀", 2));
    var body = body(hit(Map.of("a", List.of("\udc00a😀\ud83d"))));
    assertEquals(List.of(List.of("\ufffda😀\ufffd")), sent(body));
  }
}

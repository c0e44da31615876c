package ragopensearch;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.action.search.SearchResponse;
import org.opensearch.action.search.ShardSearchFailure;
import org.opensearch.core.common.ParsingException;
import org.opensearch.search.SearchExtBuilder;
import org.opensearch.search.SearchHits;
import org.opensearch.search.builder.SearchSourceBuilder;
import org.opensearch.search.internal.InternalSearchResponse;

class ExtTest {
  private static final String EVERYTHING =
      "{'ext': {'rag': {'question': 'Why \\ud83d?', 'fields': ['a', 'b.c'], 'title_field': 't',"
          + " 'mode': 'fusion', 'length': 'sentences', 'k': 20, 'knn': false}}}";

  @Test
  void aRequestSurvivesTheWireAndBeingPrinted() throws IOException {
    var source = Fixtures.source(EVERYTHING);
    var arrived = Fixtures.sent(source, SearchSourceBuilder::new);
    assertEquals(source, arrived);
    assertEquals(source, Fixtures.source(source.toString()));
    var rag = RagRequest.of(new SearchRequest().source(arrived));
    assertEquals(
        Map.of("question", "Why \ufffd?", "mode", "fusion", "length", "sentences", "k", 20),
        rag.forService());
    assertEquals(List.of("a", "b.c"), rag.fieldChoice().fields);
    assertFalse(rag.wantsKnn());
  }

  @ParameterizedTest
  @ValueSource(strings = {"auto", "short", "sentences"})
  void aLengthIsPassedOnAndOtherwiseLeftToTheService(String length) {
    Map<String, Object> chosen = Map.of("question", "Why?", "length", length);
    assertEquals(chosen, new RagRequest(chosen).forService());
    assertFalse(new RagRequest(Map.of("question", "Why?")).forService().containsKey("length"));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "'k': 0", "'k': 2.5", "'k': '3'", "'k': 4294967297", "'k': null", "'mode': null",
        "'knn': 0", "'fields': []", "'fields': ['']", "'fields': [1]", "'title_field': null",
        "'length': 'long'"
      })
  void aWrongValueIsRefusedByName(String option) {
    String body = "{'ext': {'rag': {'question': 'q', " + option + "}}}";
    var refusal = assertThrows(ParsingException.class, () -> Fixtures.source(body));
    assertTrue(refusal.getMessage().contains("[" + option.split("'")[1] + "] must be"));
  }

  @Test
  void aQuestionIsMeasuredInCodePoints() {
    String longest = "😀".repeat(RagRequest.MAX_QUESTION);
    assertEquals(longest, new RagRequest(Map.of("question", longest)).question());
    assertThrows(
        IllegalArgumentException.class, () -> new RagRequest(Map.of("question", longest + "?")));
  }

  @Test
  void aReplyKeepsOtherExtsReplacesItsOwnAndSurvivesTheWire() throws IOException {
    SearchExtBuilder other = new RagRequest(Map.of("question", "Any other registered ext."));
    var earlier = new RagReply(Map.of("error", "Earlier."));
    var exts = List.of(other, earlier);
    var sections =
        new InternalSearchResponse(SearchHits.empty(), null, null, null, true, null, 1, exts);
    var clusters = SearchResponse.Clusters.EMPTY;
    var failures = ShardSearchFailure.EMPTY_ARRAY;
    var response = new SearchResponse(sections, "scroll", 3, 2, 1, 7, failures, clusters);
    var reply =
        new RagReply(Json.readOrEmpty(Fixtures.json("{'text': null, 'spans': [{'p': 0.25}]}")));

    var arrived = Fixtures.sent(reply.addTo(response), SearchResponse::new);

    assertEquals(List.of(other, reply), arrived.getInternalResponse().getSearchExtBuilders());
    assertEquals("scroll", arrived.getScrollId());
    assertTrue(arrived.isTimedOut());
    assertEquals(1, arrived.getSkippedShards());
  }
}

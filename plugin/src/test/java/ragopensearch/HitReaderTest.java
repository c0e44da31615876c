package ragopensearch;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.opensearch.common.document.DocumentField;
import org.opensearch.core.common.bytes.BytesArray;
import org.opensearch.search.SearchHit;

class HitReaderTest {
  private static SearchHit hit(String source) {
    return new SearchHit(0, "id", null, null).sourceRef(new BytesArray(Fixtures.json(source)));
  }

  private static List<HitText> read(boolean passages, List<String> fields, SearchHit... hits) {
    var options = new HashMap<String, Object>();
    if (!fields.isEmpty()) {
      options.put("fields", fields);
    }
    return new HitReader(FieldChoice.take(options), hit -> passages).read(hits, 10);
  }

  @Test
  void everySpellingOfAPathIsReadInSourceOrder() {
    var hit = hit("{'a.b.c': 'x', 'a': [{'b.c': [1, 'y']}, {'b': {'c': 'z'}}], 'a.bc': 'no'}");
    assertEquals(
        Map.of("a.b.c", Arrays.asList("x", "1", "y", "z")),
        read(false, List.of("a.b"), hit).get(0).fields);
  }

  @Test
  void figuresAreSpeltAsInJsonAndVectorsAreLeftOut() {
    var hit = hit("{'a': [49, 19.9, 12000000.0, false, null], 'v': [" + "1, ".repeat(32) + "1]}");
    assertEquals(
        Map.of("a", Arrays.asList("49", "19.9", "12000000", "false", null)),
        read(false, List.of(), hit).get(0).fields);
  }

  @Test
  void theSourceWinsOverFieldsAndMetadataFieldsAreNotText() {
    var hit = hit("{'a': 'source'}");
    for (String name : List.of("a", "b", "_routing")) {
      hit.setDocumentField(name, new DocumentField(name, List.of("field")));
    }
    assertEquals(
        Map.of("a", List.of("source"), "b", List.of("field")),
        read(false, List.of(), hit).get(0).fields);
  }

  @Test
  void aMultiFieldIsNotReadBesideItsParent() {
    var hit = hit("{'a': 'text'}");
    for (String name : List.of("a.keyword", "b", "b.keyword", "c.keyword")) {
      hit.setDocumentField(name, new DocumentField(name, List.of("text")));
    }
    var paths = List.copyOf(read(false, List.of(), hit).get(0).fields.keySet());
    assertEquals(List.of("a", "b", "c.keyword"), paths);
  }

  @Test
  void aNameStandsInForAMissingTitle() {
    var texts = read(false, List.of(), hit("{'name': 'Drill', 'about': 'It lasts.'}"));
    assertEquals("Drill", texts.get(0).title);
    assertEquals(Map.of("about", List.of("It lasts.")), texts.get(0).fields);
  }

  @Test
  void onlyAPassagesOwnRevisionIsTrusted() {
    var hit = hit("{'doc_id': 'd', 'text': 'Text.', 'revision': 'r1'}");
    HitText passage = read(true, List.of(), hit).get(0);
    assertEquals(Map.of("text", List.of("Text.")), passage.fields);
    assertEquals("r1", passage.revision);
    assertNull(read(false, List.of(), hit).get(0).revision);
  }

  @Test
  void hitsWithoutTextAreSkippedAndTwinIdsAreBothKept() {
    var texts =
        read(false, List.of("a"), hit("{'a': [' ', null]}"), hit("{'a': 'x'}"), hit("{'a': 'y'}"));
    assertEquals(2, texts.size());
  }
}

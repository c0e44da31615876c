package ragopensearch;

import java.util.List;
import java.util.Map;

/** One document's text, as its hit shows it. The revision and the title may be null. */
final class HitText {
  final String index;
  final String id;
  final String revision;
  final String title;
  final Map<String, List<String>> fields;

  HitText(
      String index, String id, String revision, String title, Map<String, List<String>> fields) {
    this.index = index;
    this.id = id;
    this.revision = revision;
    this.title = title;
    this.fields = fields;
  }
}

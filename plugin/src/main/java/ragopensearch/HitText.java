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

  /** Its {@code url} and {@code updated}, if it has them. The service checks them. */
  final Map<String, String> stated;

  HitText(
      String index,
      String id,
      String revision,
      String title,
      Map<String, List<String>> fields,
      Map<String, String> stated) {
    this.index = index;
    this.id = id;
    this.revision = revision;
    this.title = title;
    this.fields = fields;
    this.stated = stated;
  }
}

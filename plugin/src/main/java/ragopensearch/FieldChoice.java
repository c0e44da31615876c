package ragopensearch;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** The options {@code fields} and {@code title_field}, of a search or of a processor. */
final class FieldChoice {
  static final int MAX_FIELDS = 100;
  static final int MAX_NAME = 1024;

  /** Empty if none were named. */
  final List<String> fields;

  /** Null if none was named. */
  private final String title;

  private FieldChoice(List<String> fields, String title) {
    this.fields = fields;
    this.title = title;
  }

  /** Removes both keys from {@code options}. */
  static FieldChoice take(Map<String, Object> options) {
    return new FieldChoice(
        options.containsKey("fields") ? names(options.remove("fields")) : List.of(),
        options.containsKey("title_field")
            ? name(options.remove("title_field"), "[title_field]")
            : null);
  }

  FieldChoice orElse(FieldChoice defaults) {
    return new FieldChoice(
        fields.isEmpty() ? defaults.fields : fields, title == null ? defaults.title : title);
  }

  /** The paths that may hold a hit's title, best first. */
  List<String> titles() {
    return title == null ? List.of("title", "name", "subject", "headline") : List.of(title);
  }

  private static List<String> names(Object value) {
    List<?> names = value instanceof List ? (List<?>) value : List.of();
    if (names.isEmpty() || names.size() > MAX_FIELDS) {
      throw new IllegalArgumentException(
          "[fields] must be a list of 1 to " + MAX_FIELDS + " field names");
    }
    return names.stream().map(name -> name(name, "each of [fields]")).collect(Collectors.toList());
  }

  private static String name(Object value, String what) {
    String name = value instanceof String ? (String) value : "";
    if (name.isEmpty() || name.length() > MAX_NAME) {
      throw new IllegalArgumentException(
          what + " must be a field name of 1 to " + MAX_NAME + " characters");
    }
    return name;
  }
}

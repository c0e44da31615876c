package ragopensearch;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** The options {@code fields} and {@code *_field}, of a search or of a processor. */
final class FieldChoice {
  static final int MAX_FIELDS = 100;
  static final int MAX_NAME = 1024;

  /** Empty if none were named. */
  final List<String> fields;

  /** The fields that were named for a hit's title, link and date, by their option. */
  private final Map<String, String> named;

  private FieldChoice(List<String> fields, Map<String, String> named) {
    this.fields = fields;
    this.named = named;
  }

  /** Removes its keys from {@code options}. */
  static FieldChoice take(Map<String, Object> options) {
    var named = new HashMap<String, String>();
    for (String option : List.of("title_field", "url_field", "updated_field")) {
      if (options.containsKey(option)) {
        named.put(option, name(options.remove(option), "[" + option + "]"));
      }
    }
    return new FieldChoice(
        options.containsKey("fields") ? names(options.remove("fields")) : List.of(), named);
  }

  FieldChoice orElse(FieldChoice defaults) {
    var both = new HashMap<>(defaults.named);
    both.putAll(named);
    return new FieldChoice(fields.isEmpty() ? defaults.fields : fields, both);
  }

  /** The paths that may hold a hit's title, best first. */
  List<String> titles() {
    String title = named.get("title_field");
    return title == null ? List.of("title", "name", "subject", "headline") : List.of(title);
  }

  /** The path of a hit's {@code url} or {@code updated}, which by default is just that. */
  String pathOf(String key) {
    return named.getOrDefault(key + "_field", key);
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

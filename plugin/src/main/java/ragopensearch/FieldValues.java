package ragopensearch;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.opensearch.common.regex.Regex;
import org.opensearch.common.xcontent.XContentHelper;
import org.opensearch.search.SearchHit;

/** What a hit shows, by dotted path. A number or a boolean is spelt as in JSON. */
final class FieldValues {
  /** More numbers than this side by side are a vector, dense or sparse, which says nothing. */
  private static final int MAX_NUMBERS = 32;

  private final Map<String, List<String>> byPath = new LinkedHashMap<>();

  /** Each path comes from one place: {@code _source}, else {@code fields}, else nested hits. */
  static FieldValues of(SearchHit hit) {
    var shown = new FieldValues();
    if (hit.hasSource()) {
      shown.add(nestedPath(hit), source(hit));
    }
    var fields = new FieldValues();
    new TreeMap<>(hit.getFields())
        .forEach(
            (name, field) -> {
              if (!name.startsWith("_") && !shown.holdsParent(name) && !fields.holdsParent(name)) {
                fields.add(name, field.getValues());
              }
            });
    shown.fillFrom(fields);
    var nested = new FieldValues();
    for (SearchHit inner : innerHits(hit)) {
      if (inner.getNestedIdentity() != null) {
        of(inner).byPath.forEach((path, values) -> nested.at(path).addAll(values));
      }
    }
    shown.fillFrom(nested);
    return shown;
  }

  /** The hit's own inner hits, by their group's name and then in order. */
  static List<SearchHit> innerHits(SearchHit hit) {
    var all = new ArrayList<SearchHit>();
    if (hit.getInnerHits() != null) {
      new TreeMap<>(hit.getInnerHits()).values().forEach(group -> group.forEach(all::add));
    }
    return all;
  }

  /** Only a multi-field, such as {@code body.keyword}, lies under a path with text. */
  private boolean holdsParent(String path) {
    int dot = path.lastIndexOf('.');
    return dot > 0 && first(path.substring(0, dot)) != null;
  }

  void fillFrom(FieldValues other) {
    other.byPath.forEach(byPath::putIfAbsent);
  }

  /** The paths with text that a name matches: itself, what lies under it, or by wildcard. */
  Map<String, List<String>> select(List<String> names) {
    var selected = new LinkedHashMap<String, List<String>>();
    for (String name : names) {
      String[] patterns = {name, name + ".*"};
      byPath.forEach(
          (path, values) -> {
            if (Regex.simpleMatch(patterns, path) && first(path) != null) {
              selected.putIfAbsent(path, values);
            }
          });
    }
    return selected;
  }

  /** The first text at exactly this path, or null. */
  String first(String path) {
    var values = byPath.getOrDefault(path, List.of());
    return values.stream().filter(FieldValues::isText).findFirst().orElse(null);
  }

  private static boolean isText(String value) {
    return value != null && !value.isBlank();
  }

  private void add(String path, Object value) {
    if (path.length() > FieldChoice.MAX_NAME || isVector(value)) {
      return;
    }
    if (value instanceof List) {
      ((List<?>) value).forEach(element -> add(path, element));
    } else if (value instanceof Map) {
      ((Map<?, ?>) value).forEach((key, child) -> add(join(path, key), child));
    } else if (!path.isEmpty()) {
      // A null keeps the place of a value that is not read.
      boolean isRead =
          value instanceof String || value instanceof Number || value instanceof Boolean;
      at(path).add(isRead ? spelt(value) : null);
    }
  }

  private static boolean isVector(Object value) {
    Object parts = value instanceof Map ? ((Map<?, ?>) value).values() : value;
    return parts instanceof Collection
        && ((Collection<?>) parts).size() > MAX_NUMBERS
        && ((Collection<?>) parts).stream().allMatch(Number.class::isInstance);
  }

  /** Java writes twelve million as 1.2E7. */
  private static String spelt(Object value) {
    String text = value.toString();
    return value instanceof Number && text.contains("E")
        ? new BigDecimal(text).stripTrailingZeros().toPlainString()
        : text;
  }

  private List<String> at(String path) {
    return byPath.computeIfAbsent(path, absent -> new ArrayList<>());
  }

  // Not `getSourceAsMap`, which loses the keys' order and stores the map in the shared hit.
  @SuppressWarnings("deprecation")
  private static Map<String, Object> source(SearchHit hit) {
    return XContentHelper.convertToMap(hit.getSourceRef(), true).v2();
  }

  /** A nested hit's source starts at its own object. */
  private static String nestedPath(SearchHit hit) {
    String path = "";
    for (var level = hit.getNestedIdentity(); level != null; level = level.getChild()) {
      path = join(path, level.getField());
    }
    return path;
  }

  private static String join(String path, Object key) {
    return path.isEmpty() ? key.toString() : path + "." + key;
  }
}

package ragopensearch;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;

/** The body of {@code /v1/plugin/answer}, cut to the service's limits. */
final class AnswerBody {
  static final int MAX_HITS = 50;
  static final int MAX_TEXT = 1_000_000;
  static final int MAX_VALUES = 10_000;
  static final int MAX_TITLE = 4096;
  static final int MAX_BYTES = 8 << 20;
  private static final int MAX_REVISION = 1024;

  final byte[] json;
  final boolean truncated;

  private AnswerBody(byte[] json, boolean truncated) {
    this.json = json;
    this.truncated = truncated;
  }

  static AnswerBody of(Map<String, Object> options, List<HitText> hits) throws IOException {
    var first = hits.subList(0, Math.min(MAX_HITS, hits.size()));
    // Escapes take up to 12 bytes a code point, so text within its limit may still not fit.
    for (int divisor = 1; ; divisor *= 2) {
      var fewer = share(first, MAX_VALUES / divisor, List::size, AnswerBody::firstValues);
      var kept = share(fewer, MAX_TEXT / divisor, AnswerBody::length, AnswerBody::firstText);
      var body = new LinkedHashMap<>(options);
      body.put("hits", kept.stream().map(AnswerBody::toJson).collect(Collectors.toList()));
      byte[] json = Json.write(body);
      if (json.length <= MAX_BYTES) {
        long lost = total(hits, AnswerBody::length) - total(kept, AnswerBody::length);
        return new AnswerBody(json, lost > 0);
      }
    }
  }

  /** Shares a budget among the hits, then each hit's share among its fields. */
  private static List<HitText> share(
      List<HitText> hits,
      long budget,
      ToLongFunction<List<String>> cost,
      BiFunction<List<String>, Long, List<String>> cut) {
    long[] shares =
        FairShares.of(budget, hits.stream().mapToLong(hit -> total(List.of(hit), cost)).toArray());
    var result = new ArrayList<HitText>();
    for (HitText hit : hits) {
      long[] claims = hit.fields.values().stream().mapToLong(cost).toArray();
      var allowed = Arrays.stream(FairShares.of(shares[result.size()], claims)).iterator();
      var fields = new LinkedHashMap<String, List<String>>();
      hit.fields.forEach((path, values) -> fields.put(path, cut.apply(values, allowed.next())));
      fields.values().removeIf(List::isEmpty);
      result.add(new HitText(hit.index, hit.id, hit.revision, hit.title, fields, hit.stated));
    }
    return result;
  }

  private static long total(List<HitText> hits, ToLongFunction<List<String>> cost) {
    return hits.stream().flatMap(hit -> hit.fields.values().stream()).mapToLong(cost).sum();
  }

  private static long length(List<String> values) {
    return values.stream().mapToLong(value -> value == null ? 0 : Text.length(value)).sum();
  }

  private static List<String> firstValues(List<String> values, long count) {
    return values.subList(0, (int) count);
  }

  /** Only the end is cut, so that every position and offset is still the hit's. */
  private static List<String> firstText(List<String> values, long length) {
    var kept = new ArrayList<String>();
    for (int i = 0; i < values.size() && length > 0; i++) {
      String value = values.get(i);
      if (value != null) {
        value = Text.wellFormed(Text.cut(value, (int) length));
        length -= Text.length(value);
      }
      kept.add(value);
    }
    return kept;
  }

  private static Map<String, Object> toJson(HitText hit) {
    var json = new LinkedHashMap<String, Object>();
    json.put("index", hit.index);
    json.put("id", Text.wellFormed(hit.id));
    if (hit.revision != null) {
      json.put("revision", Text.wellFormed(Text.cut(hit.revision, MAX_REVISION)));
    }
    if (hit.title != null) {
      json.put("title", Text.wellFormed(Text.cut(hit.title, MAX_TITLE)));
    }
    json.putAll(hit.stated);
    var fields = new ArrayList<Object>();
    hit.fields.forEach(
        (path, values) -> fields.add(Map.of("field", Text.wellFormed(path), "values", values)));
    json.put("fields", fields);
    return json;
  }
}

package ragopensearch;

import java.util.Map;
import java.util.Optional;

/** What {@code _meta.rag_opensearch} says of an index of passages. */
final class PassageIndex {
  private static final Integer FORMAT = 1;

  final String fingerprint;
  final int dimension;

  private PassageIndex(String fingerprint, int dimension) {
    this.fingerprint = fingerprint;
    this.dimension = dimension;
  }

  /** Empty for a stranger's index, an index of records, or a format that is not known here. */
  static Optional<PassageIndex> read(Map<String, Object> mapping) {
    Object meta = Json.at(mapping, "_meta", "rag_opensearch");
    Object fingerprint = Json.at(meta, "encoder", "fingerprint");
    Object dimension = Json.at(meta, "encoder", "dimension");
    return FORMAT.equals(Json.at(meta, "format"))
            && fingerprint instanceof String
            && dimension instanceof Integer
        ? Optional.of(new PassageIndex((String) fingerprint, (Integer) dimension))
        : Optional.empty();
  }
}

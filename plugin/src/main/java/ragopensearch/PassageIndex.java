package ragopensearch;

import java.util.Map;
import java.util.Optional;

/** What {@code _meta.rag_opensearch} says of an index of passages. */
final class PassageIndex {
  private static final Integer FORMAT = 3;
  private static final Integer OLD_INGESTED_FORMAT = 1;

  /** Why no passage of an index under {@link #hasSourceSecurity} is served. */
  static final String SOURCE_SECURITY =
      "An index that was attached with --source-security cannot be searched here, as only its "
          + "source knows what you may see. Ask the service with your own OpenSearch credentials, "
          + "or search the source with this pipeline.";

  final String fingerprint;
  final int dimension;

  private PassageIndex(String fingerprint, int dimension) {
    this.fingerprint = fingerprint;
    this.dimension = dimension;
  }

  /** Empty for a stranger's index, one of records, an attached one, or an unknown format. */
  static Optional<PassageIndex> read(Map<String, Object> mapping) {
    Object meta = Json.at(mapping, "_meta", "rag_opensearch");
    Object fingerprint = Json.at(meta, "encoder", "fingerprint");
    Object dimension = Json.at(meta, "encoder", "dimension");
    return isIngested(meta) && fingerprint instanceof String && dimension instanceof Integer
        ? Optional.of(new PassageIndex((String) fingerprint, (Integer) dimension))
        : Optional.empty();
  }

  static boolean hasSourceSecurity(Map<String, Object> mapping) {
    return Boolean.TRUE.equals(
        Json.at(mapping, "_meta", "rag_opensearch", "source", "source_security"));
  }

  /** Follows {@code rag_opensearch/store/migration.py}. Without a source key, it is damaged. */
  private static boolean isIngested(Object meta) {
    Object format = Json.at(meta, "format");
    return OLD_INGESTED_FORMAT.equals(format)
        || (FORMAT.equals(format)
            && ((Map<?, ?>) meta).containsKey("source")
            && Json.at(meta, "source") == null);
  }
}

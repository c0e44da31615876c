package ragopensearch;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.WeakHashMap;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.opensearch.OpenSearchException;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.cluster.ClusterState;
import org.opensearch.cluster.metadata.IndexMetadata;
import org.opensearch.cluster.metadata.IndexNameExpressionResolver;
import org.opensearch.common.compress.CompressedXContent;
import org.opensearch.common.util.concurrent.ThreadContext;
import org.opensearch.search.SearchHit;
import org.opensearch.search.SearchHits;

/** Finds our indices in the cluster state. Nothing read here may go into a message. */
final class PassageIndices {
  /** An index that a search covers. */
  static final class Target {
    final IndexMetadata metadata;

    /** Null unless it is an index of passages. */
    final PassageIndex passages;

    /** The alias of its records, or null. An attached index has these, but no {@code passages}. */
    final String records;

    /** The aliases whose filters apply, or null. */
    final String[] filteringAliases;

    Target(IndexMetadata metadata, PassageIndex passages, String records, String[] aliases) {
      this.metadata = metadata;
      this.passages = passages;
      this.records = records;
      this.filteringAliases = aliases;
    }

    String name() {
      return metadata.getIndex().getName();
    }
  }

  private final Supplier<ClusterState> cluster;
  private final IndexNameExpressionResolver resolver;

  // Each mapping is parsed once, as `targets` runs on a transport thread.
  private final Map<CompressedXContent, Map<String, Object>> known =
      Collections.synchronizedMap(new WeakHashMap<>());

  PassageIndices(Supplier<ClusterState> cluster, ThreadContext context) {
    this.cluster = cluster;
    this.resolver = new IndexNameExpressionResolver(context);
  }

  ClusterState state() {
    return cluster.get();
  }

  boolean holds(SearchHit hit) {
    return hit.getClusterAlias() == null
        && PassageIndex.read(meta(state().metadata().index(hit.getIndex()))).isPresent();
  }

  boolean hasSourceSecurity(Target target) {
    return PassageIndex.hasSourceSecurity(meta(target.metadata));
  }

  /** Whether one of these hits, or of their inner hits, is from such an index. */
  boolean anyHasSourceSecurity(SearchHit[] hits) {
    for (SearchHit hit : hits) {
      var index = hit.getClusterAlias() == null ? state().metadata().index(hit.getIndex()) : null;
      var inner = Objects.requireNonNullElse(hit.getInnerHits(), Map.<String, SearchHits>of());
      if (PassageIndex.hasSourceSecurity(meta(index))
          || inner.values().stream().anyMatch(each -> anyHasSourceSecurity(each.getHits()))) {
        return true;
      }
    }
    return false;
  }

  static boolean reachesRemote(SearchRequest search) {
    return localNames(search).length < search.indices().length;
  }

  /** A colon names another cluster, except inside date math. */
  static String[] localNames(SearchRequest search) {
    return Arrays.stream(search.indices())
        .filter(name -> name.startsWith("<") || !name.contains(":"))
        .toArray(String[]::new);
  }

  /** The search's indices in this cluster. It throws as the search would on a wrong name. */
  List<IndexMetadata> covered(SearchRequest search, ClusterState state) {
    String[] names = localNames(search);
    if (names.length == 0 && reachesRemote(search)) {
      return List.of();
    }
    return Arrays.stream(resolver.concreteIndices(state, search.indicesOptions(), true, names))
        .map(state.metadata()::index)
        .collect(Collectors.toList());
  }

  /** Empty if the search is about to fail on a name. */
  List<Target> targets(SearchRequest search) {
    ClusterState state = state();
    var targets = new ArrayList<Target>();
    try {
      var expressions = resolver.resolveExpressions(state, localNames(search));
      for (IndexMetadata index : covered(search, state)) {
        String name = index.getIndex().getName();
        PassageIndex passages = PassageIndex.read(meta(index)).orElse(null);
        Object records = Json.at(meta(index), "_meta", "rag_opensearch", "records");
        var aliases = passages == null ? null : resolver.filteringAliases(state, name, expressions);
        targets.add(new Target(index, passages, Objects.toString(records, null), aliases));
      }
    } catch (OpenSearchException | IllegalArgumentException unresolved) {
      return List.of();
    }
    return targets;
  }

  /** The mapping of an index with vectors, cut down to its {@code _meta}. */
  private Map<String, Object> meta(IndexMetadata index) {
    if (index == null
        || index.mapping() == null
        || !"true".equals(index.getSettings().get("index.knn"))) {
      return Map.of();
    }
    var mapping = index.mapping();
    return known.computeIfAbsent(
        mapping.source(),
        source -> Collections.singletonMap("_meta", mapping.sourceAsMap().get("_meta")));
  }
}

package ragopensearch;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.WeakHashMap;
import java.util.function.Supplier;
import org.opensearch.OpenSearchException;
import org.opensearch.action.search.SearchRequest;
import org.opensearch.cluster.ClusterState;
import org.opensearch.cluster.metadata.IndexMetadata;
import org.opensearch.cluster.metadata.IndexNameExpressionResolver;
import org.opensearch.common.compress.CompressedXContent;
import org.opensearch.common.util.concurrent.ThreadContext;
import org.opensearch.search.SearchHit;

/** Finds our indices in the cluster state. Nothing read here may go into a message. */
final class PassageIndices {
  /** An index that a search covers. */
  static final class Target {
    final IndexMetadata metadata;

    /** Null unless it is an index of passages. */
    final PassageIndex passages;

    /** The aliases whose filters apply, or null. */
    final String[] filteringAliases;

    Target(IndexMetadata metadata, PassageIndex passages, String[] filteringAliases) {
      this.metadata = metadata;
      this.passages = passages;
      this.filteringAliases = filteringAliases;
    }
  }

  private final Supplier<ClusterState> cluster;
  private final IndexNameExpressionResolver resolver;

  // Each mapping is parsed once, as `targets` runs on a transport thread.
  private final Map<CompressedXContent, Optional<PassageIndex>> known =
      Collections.synchronizedMap(new WeakHashMap<>());

  PassageIndices(Supplier<ClusterState> cluster, ThreadContext context) {
    this.cluster = cluster;
    this.resolver = new IndexNameExpressionResolver(context);
  }

  boolean holds(SearchHit hit) {
    return hit.getClusterAlias() == null
        && read(cluster.get().metadata().index(hit.getIndex())) != null;
  }

  /** Empty if the search reaches another cluster, or is about to fail on a name. */
  List<Target> targets(SearchRequest search) {
    if (Arrays.stream(search.indices()).anyMatch(name -> name.contains(":"))) {
      return List.of();
    }
    ClusterState state = cluster.get();
    var targets = new ArrayList<Target>();
    try {
      var expressions = resolver.resolveExpressions(state, search.indices());
      for (String name : resolver.concreteIndexNames(state, search)) {
        IndexMetadata index = state.metadata().index(name);
        PassageIndex passages = read(index);
        var aliases = passages == null ? null : resolver.filteringAliases(state, name, expressions);
        targets.add(new Target(index, passages, aliases));
      }
    } catch (OpenSearchException | IllegalArgumentException unresolved) {
      return List.of();
    }
    return targets;
  }

  private PassageIndex read(IndexMetadata index) {
    if (index == null
        || index.mapping() == null
        || !"true".equals(index.getSettings().get("index.knn"))) {
      return null;
    }
    var mapping = index.mapping();
    return known
        .computeIfAbsent(mapping.source(), source -> PassageIndex.read(mapping.sourceAsMap()))
        .orElse(null);
  }
}

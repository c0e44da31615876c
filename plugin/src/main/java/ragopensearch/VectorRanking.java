package ragopensearch;

import static org.opensearch.index.query.QueryBuilders.boolQuery;
import static org.opensearch.index.query.QueryBuilders.termQuery;
import static org.opensearch.index.query.QueryBuilders.termsQuery;

import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.opensearch.action.search.SearchResponse;
import org.opensearch.index.query.QueryBuilder;
import org.opensearch.search.aggregations.AggregationBuilders;
import org.opensearch.search.aggregations.bucket.filter.Filter;
import org.opensearch.search.builder.SearchSourceBuilder;
import ragopensearch.PassageIndices.Target;

/**
 * Ranks by k-NN, and by an exact search in each index where k-NN gave too few passages.
 *
 * <p>The security plugin applies its document rules only after each shard has chosen its nearest,
 * and tells no other plugin of them. All that shows is a short result.
 */
final class VectorRanking implements RecordCheck.Ranking {
  // For each shard, on average. More than a page, as only an index's total can be counted.
  private static final int ENOUGH = 64;

  private final PassageQueries queries;
  private final List<?> vector;
  private final QueryBuilder filter;
  private final List<Target> targets;
  private final int beam;
  private final long enough;
  private final Set<String> exact = new HashSet<>();

  VectorRanking(
      PassageQueries queries,
      List<?> vector,
      QueryBuilder filter,
      SearchSourceBuilder asked,
      List<Target> targets) {
    this.queries = queries;
    this.vector = vector;
    this.filter = filter;
    this.targets = targets;
    this.beam = PassageQueries.beam(asked);
    this.enough = Math.max(ENOUGH, PassageQueries.pageEnd(asked));
  }

  @Override
  public SearchSourceBuilder over(QueryBuilder among) throws IOException {
    QueryBuilder both = PassageQueries.both(filter, among);
    var source = new SearchSourceBuilder();
    var either = boolQuery();
    if (!exact.isEmpty()) {
      var scored = PassageQueries.exact(vector, both);
      either.should(boolQuery().must(scored).filter(termsQuery("_index", exact)));
    }
    if (exact.size() < targets.size()) {
      var nearest = queries.nearest(vector, both, beam);
      either.should(boolQuery().must(nearest).mustNot(termsQuery("_index", exact)));
    }
    for (Target target : targets) {
      source.aggregation(
          AggregationBuilders.filter(counter(target), termQuery("_index", target.name())));
    }
    return source.query(either);
  }

  @Override
  public boolean widen(SearchResponse found) {
    int before = exact.size();
    for (Target target : targets) {
      // There are none if no shard was searched.
      Filter count =
          found.getAggregations() == null ? null : found.getAggregations().get(counter(target));
      if (count == null || count.getDocCount() < enough * target.metadata.getNumberOfShards()) {
        exact.add(target.name());
      }
    }
    return exact.size() > before;
  }

  /** Not the index's name, which may hold what an aggregation's cannot. */
  private String counter(Target target) {
    return "index-" + targets.indexOf(target);
  }
}

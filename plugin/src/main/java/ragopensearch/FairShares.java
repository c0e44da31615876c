package ragopensearch;

import java.util.Comparator;
import java.util.stream.IntStream;

/** Max-min fairness: a small claim is met in full, and the large ones share the rest equally. */
final class FairShares {
  private FairShares() {}

  static long[] of(long budget, long[] claims) {
    var shares = new long[claims.length];
    // Shares are rounded up, so among equal claims the earlier ones get what does not divide.
    Integer[] smallestFirst =
        IntStream.range(0, claims.length)
            .boxed()
            .sorted(Comparator.comparingLong(i -> claims[i]))
            .toArray(Integer[]::new);
    int waiting = claims.length;
    for (int i : smallestFirst) {
      shares[i] = Math.min(claims[i], (budget + waiting - 1) / waiting);
      budget -= shares[i];
      waiting--;
    }
    return shares;
  }
}

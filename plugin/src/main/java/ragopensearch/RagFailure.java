package ragopensearch;

/** An expected failure, with a message that any searcher may read. */
final class RagFailure extends Exception {
  private static final long serialVersionUID = 1;

  RagFailure(String message) {
    super(message);
  }
}

package ragopensearch;

/** Strings counted in code points, as the service counts them. */
final class Text {
  private static final int REPLACEMENT = 0xFFFD;

  private Text() {}

  static int length(String text) {
    return text.codePointCount(0, text.length());
  }

  static String cut(String text, int length) {
    return length(text) <= length ? text : text.substring(0, text.offsetByCodePoints(0, length));
  }

  /** A lone surrogate has no UTF-8 form. It is replaced one for one, so that no offset moves. */
  static String wellFormed(String text) {
    var result = new StringBuilder(text.length());
    text.codePoints()
        .map(point -> Character.getType(point) == Character.SURROGATE ? REPLACEMENT : point)
        .forEach(result::appendCodePoint);
    return result.toString();
  }
}

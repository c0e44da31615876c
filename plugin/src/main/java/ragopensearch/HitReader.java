package ragopensearch;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Predicate;
import org.opensearch.search.SearchHit;
import org.opensearch.transport.RemoteClusterAware;

/** Takes text from a reply's hits and from nowhere else, so it sees what the searcher sees. */
final class HitReader {
  private static final int MAX_STATED = 4096;

  private final FieldChoice choice;
  private final Predicate<SearchHit> isPassage;

  HitReader(FieldChoice choice, Predicate<SearchHit> isPassage) {
    this.choice = choice;
    this.isPassage = isPassage;
  }

  /**
   * Up to {@code limit} documents with text: the hits, then those of their inner hits that are
   * other documents, as from a collapse or a join.
   */
  List<HitText> read(SearchHit[] hits, int limit) {
    var texts = new ArrayList<HitText>();
    var taken = new HashSet<List<String>>();
    var waiting = new ArrayList<>(List.of(hits));
    for (int next = 0; next < waiting.size() && texts.size() < limit; next++) {
      SearchHit hit = waiting.get(next);
      waiting.addAll(FieldValues.innerHits(hit));
      var identity = List.of(index(hit), id(hit));
      // Two top hits may share an id: routing lets one index hold it twice.
      if (hit.getNestedIdentity() != null || (next >= hits.length && taken.contains(identity))) {
        continue;
      }
      HitText text = read(hit);
      if (!text.fields.isEmpty()) {
        texts.add(text);
        taken.add(identity);
      }
    }
    return texts;
  }

  private HitText read(SearchHit hit) {
    FieldValues shown = FieldValues.of(hit);
    boolean passage = isPassage.test(hit);
    String title =
        choice.titles().stream().filter(path -> shown.first(path) != null).findFirst().orElse("");
    var stated = new HashMap<String, String>();
    for (String key : List.of("url", "updated")) {
      String value = shown.first(passage ? key : choice.pathOf(key));
      // A link that is cut would lead elsewhere.
      if (value != null && value.length() <= MAX_STATED) {
        stated.put(key, Text.wellFormed(value));
      }
    }
    return new HitText(
        index(hit),
        id(hit),
        passage ? shown.first("revision") : revision(hit),
        shown.first(title),
        select(shown, passage, title),
        stated);
  }

  private Map<String, List<String>> select(FieldValues shown, boolean passage, String title) {
    if (!choice.fields.isEmpty()) {
      return shown.select(choice.fields);
    }
    if (passage) {
      return shown.select(List.of("text"));
    }
    var everything = shown.select(List.of("*"));
    if (everything.size() > 1) {
      everything.remove(title);
    }
    return everything;
  }

  /** As the reply spells {@code _index}. */
  private static String index(SearchHit hit) {
    String index = Objects.toString(hit.getIndex(), "");
    return RemoteClusterAware.buildRemoteIndexName(hit.getClusterAlias(), index);
  }

  /** A search with {@code stored_fields: _none_} has no ids. */
  private static String id(SearchHit hit) {
    return Objects.toString(hit.getId(), "");
  }

  private static String revision(SearchHit hit) {
    if (hit.getVersion() >= 0) {
      return Long.toString(hit.getVersion());
    }
    return hit.getSeqNo() >= 0 ? Long.toString(hit.getSeqNo()) : null;
  }
}

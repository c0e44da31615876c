package ragopensearch;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.opensearch.common.io.stream.BytesStreamOutput;
import org.opensearch.common.settings.Settings;
import org.opensearch.core.common.io.stream.NamedWriteableAwareStreamInput;
import org.opensearch.core.common.io.stream.NamedWriteableRegistry;
import org.opensearch.core.common.io.stream.Writeable;
import org.opensearch.core.xcontent.NamedXContentRegistry;
import org.opensearch.search.SearchModule;
import org.opensearch.search.builder.SearchSourceBuilder;

/** The registries of a node that has the plugin and none of its settings. */
final class Fixtures {
  private static final RagPlugin PLUGIN = new RagPlugin(Settings.EMPTY);
  private static final SearchModule MODULE = new SearchModule(Settings.EMPTY, List.of(PLUGIN));

  private Fixtures() {}

  /** JSON may be written with single quotes. */
  static byte[] json(String text) {
    return text.replace('\'', '"').getBytes(StandardCharsets.UTF_8);
  }

  static SearchSourceBuilder source(String text) throws IOException {
    var registry = new NamedXContentRegistry(MODULE.getNamedXContents());
    try (var parser = Json.parser(json(text), registry)) {
      return SearchSourceBuilder.fromXContent(parser);
    }
  }

  /** What another node would read. */
  static <T extends Writeable> T sent(T value, Writeable.Reader<T> reader) throws IOException {
    var entries = new ArrayList<>(MODULE.getNamedWriteables());
    entries.addAll(PLUGIN.getNamedWriteables());
    var out = new BytesStreamOutput();
    value.writeTo(out);
    var registry = new NamedWriteableRegistry(entries);
    return reader.read(new NamedWriteableAwareStreamInput(out.bytes().streamInput(), registry));
  }
}

package ragopensearch;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.opensearch.common.settings.Settings;
import org.opensearch.core.action.ActionListener;
import org.opensearch.threadpool.ThreadPool;

@Timeout(60)
class CallsTest {
  private static final Duration LONG = Duration.ofMinutes(1);
  private static final Duration SHORT = Duration.ofMillis(50);

  private final Settings settings =
      Settings.builder()
          .put("node.name", "test")
          .put("thread_pool.rag.size", 1)
          .put("thread_pool.rag.queue_size", 1)
          .build();
  private final ThreadPool threads = new ThreadPool(settings, Calls.executor(settings));
  private final BlockingQueue<String> heard = new LinkedBlockingQueue<>();

  /** Each outcome is heard after the user that the listener's thread context names. */
  private void run(String user, Duration timeout, SearchState search, Calls.Work<String> work) {
    var context = threads.getThreadContext();
    var caller = context.stashContext();
    context.putHeader("user", user);
    ActionListener<String> listener =
        ActionListener.wrap(
            outcome -> heard.add(context.getHeader("user") + ": " + outcome),
            failure -> heard.add("onFailure"));
    new Calls(threads, timeout).run(search, work, cause -> cause, listener);
    caller.restore();
  }

  private void expect(String start) throws InterruptedException {
    String outcome = heard.take();
    assertTrue(outcome.startsWith(start), outcome);
  }

  @AfterEach
  void noListenerWasCalledTwice() throws InterruptedException {
    threads.shutdown();
    assertTrue(threads.awaitTermination(30, TimeUnit.SECONDS));
    assertEquals(List.of(), List.copyOf(heard));
  }

  @Test
  void aResultARefusalAndAQueuedTimeoutEachReachTheirOwnCaller() throws InterruptedException {
    var release = new Semaphore(0);
    run(
        "ana",
        LONG,
        new SearchState(),
        deadline -> {
          release.acquire();
          return Thread.currentThread().getName();
        });
    run("bo", SHORT, new SearchState(), deadline -> "ran");
    expect("bo: The service did not answer within 50ms.");
    run("cy", LONG, new SearchState(), deadline -> "ran");
    expect("cy: Too many questions");
    release.release();
    expect("ana: opensearch[test][rag]");
  }

  @Test
  void aLateResultIsDroppedAndTheSameSearchDoesNotWaitAgain() throws InterruptedException {
    var search = new SearchState();
    var release = new Semaphore(0);
    run(
        "ana",
        SHORT,
        search,
        deadline -> {
          release.acquireUninterruptibly();
          return "late";
        });
    expect("ana: The service did not answer");
    release.release();
    run("ana", SHORT, search, deadline -> "ran");
    assertFalse(heard.isEmpty());
    expect("ana: The service did not answer");
  }

  @Test
  void workIsInterruptedAtTheDeadline() throws InterruptedException {
    run(
        "ana",
        SHORT,
        new SearchState(),
        deadline -> {
          new CountDownLatch(1).await();
          return "never";
        });
    expect("ana: The service did not answer");
  }

  @Test
  void anUnexpectedFailureShowsOnlyItsClass() throws InterruptedException {
    run(
        "ana",
        LONG,
        new SearchState(),
        deadline -> {
          throw new IllegalStateException("private");
        });
    assertEquals(
        "ana: The plugin failed with IllegalStateException. See the node's log.", heard.take());
  }
}

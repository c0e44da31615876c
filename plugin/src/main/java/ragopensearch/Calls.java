package ragopensearch;

import java.time.Duration;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;
import org.apache.logging.log4j.LogManager;
import org.opensearch.action.support.ContextPreservingActionListener;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.unit.TimeValue;
import org.opensearch.core.action.ActionListener;
import org.opensearch.threadpool.ExecutorBuilder;
import org.opensearch.threadpool.FixedExecutorBuilder;
import org.opensearch.threadpool.Scheduler;
import org.opensearch.threadpool.ThreadPool;

/** Runs blocking work on the bounded pool {@code rag}, within a search's timeout. */
final class Calls {
  private static final String POOL = "rag";
  private static final int THREADS = 16;
  private static final int QUEUE = 128;

  interface Work<T> {
    /** Interrupted at the deadline, which is a {@link System#nanoTime} value. */
    T run(long deadline) throws Exception;
  }

  private final ThreadPool threads;
  private final Duration timeout;

  Calls(ThreadPool threads, Duration timeout) {
    this.threads = threads;
    this.timeout = timeout;
  }

  static ExecutorBuilder<?> executor(Settings settings) {
    return new FixedExecutorBuilder(settings, POOL, THREADS, QUEUE, "thread_pool." + POOL);
  }

  /**
   * The listener gets one response, in the caller's thread context: the work's result, or what
   * {@code fallback} makes of the cause of its failure.
   */
  <T> void run(
      SearchState search, Work<T> work, Function<String, T> fallback, ActionListener<T> listener) {
    var inContext =
        ContextPreservingActionListener.wrapPreservingContext(listener, threads.getThreadContext());
    long deadline = System.nanoTime() + timeout.minus(search.waited).toNanos();
    new Call<>(search, deadline, work, fallback, inContext).start();
  }

  private String explain(Throwable failure) {
    if (failure instanceof RagFailure) {
      return failure.getMessage();
    }
    if (failure instanceof CancellationException || failure instanceof TimeoutException) {
      return "The service did not answer within "
          + TimeValue.timeValueMillis(timeout.toMillis())
          + ". Check its load, or raise rag.service.timeout.";
    }
    if (failure instanceof RejectedExecutionException) {
      return "Too many questions are waiting on this node. Try again later, or raise "
          + "thread_pool.rag.queue_size.";
    }
    LogManager.getLogger(Calls.class).warn("A call to the service failed unexpectedly", failure);
    return "The plugin failed with " + failure.getClass().getSimpleName() + ". See the node's log.";
  }

  /** A FutureTask ends once, and is never interrupted after its work has returned. */
  private final class Call<T> extends FutureTask<T> {
    private final SearchState search;
    private final long deadline;
    private final Function<String, T> fallback;
    private final ActionListener<T> listener;
    private volatile Scheduler.Cancellable timer;

    Call(
        SearchState search,
        long deadline,
        Work<T> work,
        Function<String, T> fallback,
        ActionListener<T> listener) {
      super(() -> work.run(deadline));
      this.search = search;
      this.deadline = deadline;
      this.fallback = fallback;
      this.listener = listener;
    }

    void start() {
      long left = deadline - System.nanoTime();
      if (left <= 0) {
        cancel(false);
        return;
      }
      try {
        // Rounded up, as the scheduler counts whole milliseconds.
        var delay = TimeValue.timeValueMillis(left / 1_000_000 + 1);
        timer = threads.schedule(() -> cancel(true), delay, ThreadPool.Names.GENERIC);
        threads.executor(POOL).execute(this);
      } catch (RejectedExecutionException full) {
        setException(full);
      }
    }

    @Override
    protected void done() {
      if (timer != null) {
        timer.cancel();
      }
      search.waited = timeout.minusNanos(deadline - System.nanoTime());
      listener.onResponse(outcome());
    }

    private T outcome() {
      try {
        return get();
      } catch (ExecutionException failed) {
        return fallback.apply(explain(failed.getCause()));
      } catch (CancellationException | InterruptedException late) {
        return fallback.apply(explain(late));
      }
    }
  }
}

//! Runs attempts with staggered starts, and takes the first that succeeds.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// How long an attempt runs before the next joins it.
pub(super) const STAGGER: Duration = Duration::from_millis(250);

/// Returns the first success, and drops the other attempts. If all fail, returns their errors in
/// the order of the attempts.
///
/// The second attempt starts `head_start` after the first, and each later one after [`STAGGER`]. A
/// failure starts the next at once.
pub(super) async fn race<T, E>(
    attempts: Vec<impl Future<Output = Result<T, E>>>,
    head_start: Duration,
) -> Result<T, Vec<E>> {
    let mut waiting = attempts.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    let mut delay = head_start;
    loop {
        if let Some((index, attempt)) = waiting.next() {
            running.push(async move { (index, attempt.await) });
        }
        tokio::select! {
            biased;
            finished = running.next() => match finished {
                Some((_, Ok(success))) => return Ok(success),
                Some((index, Err(error))) => errors.push((index, error)),
                None => break,
            },
            () = tokio::time::sleep(delay), if waiting.len() > 0 => {}
        }
        delay = STAGGER;
    }
    errors.sort_by_key(|(index, _)| *index);
    Err(errors.into_iter().map(|(_, error)| error).collect())
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    type Outcome = Result<char, char>;

    /// Races attempts that each take so many milliseconds, with a head start of one second.
    async fn run(attempts: &[(u64, Outcome)]) -> (u128, Result<char, Vec<char>>) {
        let attempts = attempts.iter().map(async |&(millis, outcome)| {
            sleep(Duration::from_millis(millis)).await;
            outcome
        });
        let start = Instant::now();
        let result = race(attempts.collect(), Duration::from_secs(1)).await;
        (start.elapsed().as_millis(), result)
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_attempt_wins_within_its_head_start() {
        assert_eq!(run(&[(900, Ok('a')), (1, Ok('b'))]).await, (900, Ok('a')));
    }

    #[tokio::test(start_paused = true)]
    async fn slow_attempts_are_overtaken() {
        let attempts = [(5000, Ok('a')), (5000, Ok('b')), (10, Ok('c'))];
        assert_eq!(run(&attempts).await, (1260, Ok('c')));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_starts_the_next_attempt_at_once() {
        assert_eq!(run(&[(10, Err('a')), (10, Ok('b'))]).await, (20, Ok('b')));
    }

    #[tokio::test(start_paused = true)]
    async fn errors_keep_the_order_of_the_attempts() {
        let attempts = [(5000, Err('a')), (10, Err('b'))];
        assert_eq!(run(&attempts).await, (5000, Err(vec!['a', 'b'])));
    }
}

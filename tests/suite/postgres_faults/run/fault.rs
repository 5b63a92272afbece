//! What goes wrong in the fault run.

use super::load::Load;
use super::site::Site;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KilledReceiver,
    KilledWorker,
    FrozenWorker,
    /// Connections close after the server has committed, and before its reply arrives.
    CutReplies,
    QuickRestart,
    CrashedDatabase,
    LockedTables,
    /// The synchronous standby is away, so no commit returns.
    MissingStandby,
    /// All open connections pass nothing more, as when a firewall forgets them. New ones work.
    SilentConnections,
    FullDisk,
    /// A failover from a primary that has stopped, on a machine that refuses connections.
    RefusingPrimary,
    /// A failover from a primary that no packet reaches.
    SilentPrimary,
    /// A failover from a primary that accepts connections and answers nothing.
    FrozenPrimary,
}

impl Fault {
    /// How long the fault lasts in a short run. It is zero for those that are over at once.
    pub fn usual_outage(self) -> Duration {
        match self {
            // Longer than a request waits for the store.
            Self::CrashedDatabase | Self::LockedTables | Self::MissingStandby => ms(9000),
            // Longer than a lease.
            Self::FrozenWorker | Self::FullDisk => ms(3000),
            Self::RefusingPrimary | Self::SilentPrimary | Self::FrozenPrimary => ms(1000),
            Self::KilledReceiver
            | Self::KilledWorker
            | Self::CutReplies
            | Self::QuickRestart
            | Self::SilentConnections => Duration::ZERO,
        }
    }

    /// Whether the fault is an excuse for refusing a delivery.
    pub fn may_refuse(self) -> bool {
        !matches!(
            self,
            Self::KilledWorker | Self::FrozenWorker | Self::CutReplies | Self::QuickRestart
        )
    }

    /// Causes the fault, and returns as soon as a working database can be reached again.
    pub async fn cause(self, site: &mut Site, load: &Load, outage: Duration) {
        let victim = fastrand::usize(..2);
        match self {
            Self::KilledReceiver => site.kill_and_replace_receiver(victim).await,
            Self::KilledWorker => site.kill_and_replace_worker(victim).await,
            Self::FrozenWorker => {
                site.workers[victim].signal("STOP");
                sleep(outage).await;
                site.workers[victim].signal("CONT");
            }
            Self::CutReplies => {
                for proxy in site.routes_to_primary() {
                    proxy.cut_replies(20).await;
                }
            }
            Self::QuickRestart => site.primary().postgres.restart().await,
            Self::CrashedDatabase => {
                site.primary().postgres.crash().await;
                sleep(outage).await;
                site.primary().postgres.start().await;
            }
            Self::LockedTables => {
                let _lock = site.primary().postgres.lock_tables().await;
                sleep(outage).await;
            }
            Self::MissingStandby => {
                site.standby().postgres.crash().await;
                sleep(outage).await;
                site.standby().postgres.start().await;
            }
            Self::SilentConnections => {
                for proxy in site.routes_to_primary() {
                    proxy.silence_connections();
                }
            }
            Self::FullDisk => {
                let first = load.next_number();
                let ballast = site.disk().fill();
                // The tables have some room left in their last pages.
                eventually(async || load.has_refused(first)).await;
                sleep(outage).await;
                drop(ballast);
                // PostgreSQL shuts down if it finds no room for its log.
                site.primary().postgres.revive().await;
            }
            Self::RefusingPrimary => {
                for proxy in site.routes_to_primary() {
                    proxy.refuse_requests().await;
                }
                site.primary().postgres.crash().await;
                sleep(outage).await;
                site.fail_over().await;
            }
            Self::SilentPrimary => {
                for proxy in site.routes_to_primary() {
                    proxy.drop_requests().await;
                    proxy.silence_connections();
                }
                sleep(outage).await;
                site.fail_over().await;
            }
            Self::FrozenPrimary => {
                site.primary_mut().postgres.freeze().await;
                sleep(outage).await;
                site.fail_over().await;
            }
        }
    }
}

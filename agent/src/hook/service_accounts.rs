//! Finds out whose projected token a caller has sent. Only a TokenReview accepts one.
//!
//! Bad tokens must neither load the API server nor delay a good one. So most are refused by their own claims, and
//! those whose signature podhold cannot verify share a small budget of reviews.

use std::collections::{HashMap, VecDeque};
use std::{cell::RefCell, time::Duration};

use jsonwebtoken::jwk::{Jwk, JwkSet};
use kube::api::PostParams;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::error::HookError;
use super::jwt::Jwt;
use crate::config::Config;
use crate::kube::{Api, ApiError, Verb, collection};
use crate::pod::{quoted, sanitize};
use crate::telemetry::LogThrottle;

const AUDIENCE: &str = "podhold";
/// For a verdict, and for the cluster's keys.
const FRESH_FOR: Duration = Duration::from_secs(60);
const MAX_VERDICTS: usize = 1024;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// A consumer that was accepted before waits no longer for a second review.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);
const UNVERIFIED_PER_MINUTE: usize = 10;

/// The account as `NAMESPACE/NAME`, or why the token is refused.
pub type Verdict = Result<String, String>;

/// The keys with which the cluster signs tokens.
#[derive(Default)]
struct ClusterKeys {
    keys: Vec<Jwk>,
    asked_at: Option<Instant>,
}

pub struct ServiceAccounts {
    api: Api,
    /// By a hash of the token, each with its time.
    verdicts: RefCell<HashMap<Vec<u8>, (Verdict, Instant)>>,
    keys: Mutex<ClusterKeys>,
    /// Requests that bring the same new token share one review.
    reviewing: Mutex<()>,
    unverified_reviews: RefCell<VecDeque<Instant>>,
    throttle: RefCell<LogThrottle<u16>>,
}

impl ServiceAccounts {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            verdicts: RefCell::default(),
            keys: Mutex::default(),
            reviewing: Mutex::default(),
            unverified_reviews: RefCell::default(),
            throttle: LogThrottle::every_minute().into(),
        }
    }

    /// `None` if the token is no service account's.
    pub async fn identify(
        &self,
        token: &[u8],
        config: &Config,
    ) -> Result<Option<Verdict>, HookError> {
        let Some(jwt) = Jwt::parse(token) else {
            return Ok(None);
        };
        let account = match self.check_claims(&jwt, config) {
            Ok(account) => account,
            refused => return Ok(Some(refused)),
        };
        let key = digest(&SHA256, token).as_ref().to_vec();
        let cached = self.verdicts.borrow().get(&key).cloned();
        let verdict = match cached {
            Some((verdict, at)) if at.elapsed() < FRESH_FOR => Some(verdict),
            // While the API server is away, the token is good until it expires.
            Some((accepted @ Ok(_), _)) => {
                self.remember(&key, &accepted);
                let review = self.review(token, &key, &account);
                let verdict = timeout(RECHECK_TIMEOUT, review).await.unwrap_or_default();
                verdict.or(Some(accepted))
            }
            _ => {
                let review = self.first_review(&jwt, token, &key, &account);
                timeout(REVIEW_TIMEOUT, review).await.unwrap_or_default()
            }
        };
        verdict.map(Some).ok_or(HookError::Unavailable(
            "the API server has not reviewed the token yet",
        ))
    }

    fn check_claims(&self, jwt: &Jwt, config: &Config) -> Verdict {
        let account = jwt.account();
        if !config
            .consumers
            .values()
            .any(|spec| spec.is_run_by(&account))
        {
            Err(format!(
                "the token is of {}, which is no consumer's serviceAccount",
                quoted(&account)
            ))
        } else if !jwt.is_for(AUDIENCE) {
            Err(format!(
                "the token is not for the audience {AUDIENCE}; send a projected token that is"
            ))
        } else if jwt
            .claims
            .exp
            .is_none_or(|expiry| expiry <= self.api.clock.now().timestamp().as_second())
        {
            Err("the token has expired; read its file again for each request".into())
        } else {
            Ok(account)
        }
    }

    async fn first_review(
        &self,
        jwt: &Jwt<'_>,
        token: &[u8],
        key: &[u8],
        account: &str,
    ) -> Option<Verdict> {
        let _turn = if self.is_signed_by_the_cluster(jwt).await {
            Some(self.reviewing.lock().await)
        } else if self.may_review_unverified() {
            None
        } else {
            return Some(Err("the token is not signed by this cluster".into()));
        };
        let meanwhile = self
            .verdicts
            .borrow()
            .get(key)
            .filter(|(_, at)| at.elapsed() < FRESH_FOR)
            .cloned();
        match meanwhile {
            Some((verdict, _)) => Some(verdict),
            None => self.review(token, key, account).await,
        }
    }

    /// A cluster whose issuer is no https URL publishes no keys.
    async fn is_signed_by_the_cluster(&self, jwt: &Jwt<'_>) -> bool {
        let ClusterKeys { keys, asked_at } = &mut *self.keys.lock().await;
        if jwt.is_signed_by(keys) {
            return true;
        }
        if asked_at.is_some_and(|time| time.elapsed() < FRESH_FOR) {
            return false;
        }
        *asked_at = Some(Instant::now());
        let found = self.api.get_path("/openid/v1/jwks").await.ok();
        if let Some(new) = found.and_then(|json| serde_json::from_slice::<JwkSet>(&json).ok()) {
            *keys = new.keys;
        }
        jwt.is_signed_by(keys)
    }

    fn may_review_unverified(&self) -> bool {
        let mut recent = self.unverified_reviews.borrow_mut();
        recent.retain(|time| time.elapsed() < Duration::from_secs(60));
        let has_room = recent.len() < UNVERIFIED_PER_MINUTE;
        if has_room {
            recent.push_back(Instant::now());
        }
        has_room
    }

    /// `None` if the API server did not say.
    async fn review(&self, token: &[u8], key: &[u8], account: &str) -> Option<Verdict> {
        let review =
            json!({"spec": {"token": String::from_utf8_lossy(token), "audiences": [AUDIENCE]}});
        let reviews = collection("apis/authentication.k8s.io/v1", None, "tokenreviews");
        let answer = self
            .api
            .call(
                Verb::Create,
                reviews.create(&PostParams::default(), review.to_string().into()),
            )
            .await;
        let answer: Result<Value, ApiError> =
            answer.and_then(|json| Ok(serde_json::from_slice(&json)?));
        if let Err(error) = &answer
            && self.throttle.borrow_mut().allows(error.code())
        {
            warn!("cannot review a consumer's token: {error}");
        }
        let status = &answer.ok()?["status"];
        let is_accepted = status["authenticated"] == true
            && status["audiences"] == json!([AUDIENCE])
            && status["user"]["username"]
                == format!("system:serviceaccount:{}", account.replace('/', ":"));
        let why = sanitize(
            status["error"]
                .as_str()
                .unwrap_or("it is not this account's"),
            200,
        );
        let verdict = if is_accepted {
            Ok(account.into())
        } else {
            Err(format!("the API server refuses the token: {why}"))
        };
        self.remember(key, &verdict);
        Some(verdict)
    }

    fn remember(&self, key: &[u8], verdict: &Verdict) {
        let mut verdicts = self.verdicts.borrow_mut();
        verdicts.insert(key.into(), (verdict.clone(), Instant::now()));
        if verdicts.len() > MAX_VERDICTS {
            let oldest = verdicts
                .iter()
                .min_by_key(|(_, (_, at))| *at)
                .map(|(key, _)| key.clone());
            verdicts.remove(&oldest.unwrap_or_default());
        }
    }
}

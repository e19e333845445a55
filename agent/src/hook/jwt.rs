//! Reads a service account's token, to tell which tokens are worth asking the API server about. It accepts none.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub struct Jwt<'a> {
    pub claims: Claims,
    token: &'a str,
}

#[derive(Deserialize)]
pub struct Claims {
    sub: String,
    #[serde(default)]
    aud: Value,
    pub exp: Option<i64>,
}

impl<'a> Jwt<'a> {
    /// It does not look at the header, since a cluster may sign with ES512, which `jsonwebtoken` does not know.
    pub fn parse(token: &'a [u8]) -> Option<Self> {
        let token = str::from_utf8(token).ok()?;
        let (signed, _signature) = token.rsplit_once('.')?;
        let (_header, payload) = signed.split_once('.')?;
        let json = BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?;
        let claims = serde_json::from_slice(&json).ok()?;
        Some(Self { claims, token })
    }

    /// Returns the account that the token claims to be of, as `NAMESPACE/NAME`.
    pub fn account(&self) -> String {
        self.claims
            .sub
            .trim_start_matches("system:serviceaccount:")
            .replacen(':', "/", 1)
    }

    pub fn is_for(&self, audience: &str) -> bool {
        match &self.claims.aud {
            Value::Array(all) => all.iter().any(|one| one == audience),
            one => one == audience,
        }
    }

    pub fn is_signed_by(&self, keys: &[Jwk]) -> bool {
        let Ok(header) = jsonwebtoken::decode_header(self.token) else {
            return false;
        };
        let mut signature_only = Validation::new(header.alg);
        signature_only.validate_aud = false;
        // The caller checks that by the API server's clock, since the node's may be wrong.
        signature_only.validate_exp = false;
        keys.iter()
            .filter_map(|key| DecodingKey::from_jwk(key).ok())
            .any(|key| {
                jsonwebtoken::decode::<IgnoredAny>(self.token, &key, &signature_only).is_ok()
            })
    }
}

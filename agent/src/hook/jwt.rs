//! Reads a service account's token, to tell which tokens are worth asking the API server about. It accepts none.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, RSA_PKCS1_2048_8192_SHA256,
    RsaPublicKeyComponents, UnparsedPublicKey,
};
use serde::Deserialize;
use serde_json::Value;

pub struct Jwt<'a> {
    pub claims: Claims,
    signed: &'a str,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
pub struct Claims {
    sub: String,
    #[serde(default)]
    aud: Value,
    pub exp: Option<i64>,
}

/// The answer at `/openid/v1/jwks`.
#[derive(Default, Deserialize)]
pub struct KeySet {
    keys: Vec<Key>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Key {
    alg: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

fn decode(text: &str) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default()
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a [u8]) -> Option<Self> {
        let (signed, signature) = str::from_utf8(token).ok()?.rsplit_once('.')?;
        let claims = serde_json::from_slice(&decode(signed.split_once('.')?.1)).ok()?;
        Some(Self {
            claims,
            signed,
            signature: decode(signature),
        })
    }

    /// Returns the account that the token claims to be of, as `NAMESPACE/NAME`.
    pub fn account(&self) -> String {
        self.claims
            .sub
            .trim_start_matches("system:serviceaccount:")
            .replacen(':', "/", 1)
    }

    pub fn is_for(&self, audience: &str) -> bool {
        let given = &self.claims.aud;
        given == audience
            || given
                .as_array()
                .is_some_and(|all| all.iter().any(|one| one == audience))
    }

    pub fn is_signed_by(&self, set: &KeySet) -> bool {
        let signed = self.signed.as_bytes();
        let signature = &self.signature[..];
        set.keys.iter().any(|key| {
            let point = || [vec![4], decode(&key.x), decode(&key.y)].concat();
            let verified = match key.alg.as_str() {
                "ES256" => UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point())
                    .verify(signed, signature),
                "ES384" => UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point())
                    .verify(signed, signature),
                _ => {
                    let key = RsaPublicKeyComponents {
                        n: decode(&key.n),
                        e: decode(&key.e),
                    };
                    key.verify(&RSA_PKCS1_2048_8192_SHA256, signed, signature)
                }
            };
            verified.is_ok()
        })
    }
}

//! Names for keys that may be secret. They are the same in every process and every build.

use siphasher::sip::SipHasher13;
use std::hash::Hasher;

pub(crate) fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> u64 {
    let mut hasher = SipHasher13::new();
    for part in parts {
        hasher.write(&(part.as_ref().len() as u64).to_le_bytes());
        hasher.write(part.as_ref());
    }
    hasher.finish()
}

#[test]
fn a_digest_is_fixed_and_tells_where_its_parts_end() {
    assert_eq!(digest(["ab", "c"]), 1_085_249_655_374_079_794);
    assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
}

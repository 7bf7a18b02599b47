//! Collecting into a `BTreeMap`, for which `collect` would compile a whole sort at each place.

use std::collections::BTreeMap;

use crate::Result;

pub(crate) fn map_of<K: Ord, V>(items: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut map = BTreeMap::new();
    map.extend(items);
    map
}

pub(crate) fn try_map_of<K: Ord, V>(
    items: impl Iterator<Item = Result<(K, V)>>,
) -> Result<BTreeMap<K, V>> {
    let mut map = BTreeMap::new();
    for item in items {
        let (key, value) = item?;
        map.insert(key, value);
    }
    Ok(map)
}

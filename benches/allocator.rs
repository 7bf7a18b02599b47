//! The settings of the C library's allocator under which the peers run too.

/// These halve some of the peers' times, by keeping freed memory and asking for huge pages.
pub const TUNED: [(&str, &str); 3] = [
    ("MALLOC_MMAP_MAX_", "0"),
    ("MALLOC_TRIM_THRESHOLD_", "17179869184"),
    ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
];

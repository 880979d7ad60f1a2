// Everything that simd/ uses from outside itself. Each instruction set's file includes this before
// it raises the compiler's target, because the linker may pick any file's copy of an inline
// function, and a copy with AVX-512 in it would crash other CPUs. So simd/ includes only simd/.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "core/compact.hpp"
#include "core/float_mode.hpp"
#include "core/journal.hpp"
#include "core/kernel.hpp"
#include "core/snapshots.hpp"
#include "core/tree_order.hpp"
#include "cpu/arena.hpp"
#include "cpu/backends.hpp"
#include "cpu/partition.hpp"
#include "cpu/prefetcher.hpp"
#include "cpu/segments.hpp"

#define GDN_PRAGMA(text) _Pragma(#text)
#ifndef GDN_UNROLL  // builds that only test compile much sooner without
#define GDN_UNROLL GDN_PRAGMA(GCC unroll 16)
#endif
#define GDN_INLINE [[gnu::always_inline]] inline
#define GDN_INLINE_LAMBDA __attribute__((always_inline))

#if defined(__clang__)
#define GDN_BEGIN_TARGET(features) \
  GDN_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define GDN_END_TARGET GDN_PRAGMA(clang attribute pop)
#else
#define GDN_BEGIN_TARGET(features) GDN_PRAGMA(GCC push_options) GDN_PRAGMA(GCC target(features))
#define GDN_END_TARGET GDN_PRAGMA(GCC pop_options)
#endif

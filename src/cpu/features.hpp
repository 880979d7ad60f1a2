// What this CPU and its operating system allow. Each function returns null, or the reason why not.
#pragma once

namespace gdn::cpu {

const char* why_no_avx2();
const char* why_no_avx512();
const char* why_no_avx512_bf16();
const char* why_avx512_bf16_is_slow();
// The first call asks Linux to let the process use tiles.
const char* why_no_amx();

const char* why_no_neon_bf16();

}  // namespace gdn::cpu

#include "runtime/isa.h"

#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fastrnn {

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::baseline};
#ifdef __x86_64__
  unsigned a, b, c, d;  // Clang 14's builtin does not know F16C.
  const bool has_f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c) return isas;
  isas.push_back(Isa::avx2);
  if (FASTRNN_EMULATE_AVX512 ||
      (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
       __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))) {
    isas.push_back(Isa::avx512);
  }
#endif
  return isas;
}

#ifdef __x86_64__

bool has_byte_products(Isa isa) {
  static const bool has_avx_vnni = [] {
    unsigned a, b, c, d;  // Clang 14's builtin does not know this one either.
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
  }();
  if (isa == Isa::avx512) return FASTRNN_EMULATE_AVX512 || __builtin_cpu_supports("avx512vnni");
  return isa == Isa::avx2 && has_avx_vnni;
}

// On Intel's cores the instruction is no faster than float32's. Their speed is in AMX.
bool has_bfloat16_products(Isa isa) {
  const bool is_fast = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  return isa == Isa::avx512 && (FASTRNN_EMULATE_AVX512 || is_fast);
}

#else

bool has_byte_products(Isa) {
#ifdef HWCAP_ASIMDDP
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return false;
#endif
}

bool has_bfloat16_products(Isa) { return false; }

#endif

Index l2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const Index reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return reported;
#endif
  return 1 << 20;  // Typical of Arm cores, whose systems do not say.
}

}  // namespace fastrnn

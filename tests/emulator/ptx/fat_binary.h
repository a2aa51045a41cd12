// Finds a kernel's PTX in the fat binary that nvcc embeds in each object file.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace emulator {

class FatBinary {
 public:
  // Takes the argument of __cudaRegisterFatBinary.
  explicit FatBinary(const void* wrapper);

  bool has(int architecture) const { return modules_.count(architecture); }

  // The module's declarations of shared memory, and then the kernel.
  std::string kernel_text(int architecture, const std::string& name);

 private:
  struct Module {
    std::string_view unread;
    std::string declarations;
    std::map<std::string_view, std::string_view> kernels;

    void index();
  };

  std::map<int, Module> modules_;
};

}  // namespace emulator

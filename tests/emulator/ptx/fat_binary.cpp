#include "ptx/fat_binary.h"

#include <algorithm>

#include "fault.h"
#include "numbers.h"

namespace emulator {
namespace {

struct Header {
  u32 magic;
  u16 version, header_bytes;
  u64 content_bytes;
};

struct Wrapper {
  u32 magic, version;
  const Header* header;
};

// The start of the record before each piece of PTX or machine code.
struct Entry {
  static constexpr u16 kPtx = 1;

  u16 kind, version;
  u32 header_bytes;
  u64 content_bytes;
  u32 compressed_bytes, options_offset, code_version, architecture;
};

std::size_t end_of_body(std::string_view text) {
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    depth += text[at] == '{';
    if (text[at] == '}' && --depth == 0) return at + 1;
  }
  throw Fault("the PTX ends inside a kernel");
}

}  // namespace

FatBinary::FatBinary(const void* wrapper) {
  const Header* const header = static_cast<const Wrapper*>(wrapper)->header;
  const char* at = reinterpret_cast<const char*>(header) + header->header_bytes;
  for (const char* const end = at + header->content_bytes; at < end;) {
    const Entry& entry = *reinterpret_cast<const Entry*>(at);
    if (entry.kind == Entry::kPtx && entry.compressed_bytes == 0)
      modules_[entry.architecture].unread = {at + entry.header_bytes, entry.content_bytes};
    at += entry.header_bytes + entry.content_bytes;
  }
}

void FatBinary::Module::index() {
  constexpr std::string_view kEntry = ".entry ";
  while (!unread.empty()) {
    std::string_view item = unread.substr(0, std::min(unread.find('\n'), unread.size() - 1) + 1);
    if (const auto entry = item.find(kEntry); entry != item.npos) {
      const auto name = entry + kEntry.size();
      item = unread.substr(0, end_of_body(unread));
      kernels[item.substr(name, item.find('(') - name)] = item.substr(entry);
    } else if (item[0] == '.' && item.find(".shared ") != item.npos) {
      declarations += item;
    }
    unread.remove_prefix(item.size());
  }
}

std::string FatBinary::kernel_text(int architecture, const std::string& name) {
  Module& module = modules_.at(architecture);
  module.index();
  const auto found = module.kernels.find(name);
  require(found != module.kernels.end(), "its object file has no PTX for it");
  return module.declarations + std::string(found->second);
}

}  // namespace emulator

// The C++ wrapper serves C++17 programs, whatever the library is written in.
#include <gdnkit/gdn.hpp>

int main() {
  try {
    gdnkit::Config().set("head_map", "striped");
  } catch (const gdnkit::Error& error) {
    return error.status() == GDN_INVALID_ARGUMENT ? 0 : 1;
  }
  return 1;
}

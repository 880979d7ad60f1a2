// The emulator's AMD fragment layouts against the tables that AMD's own calculator prints.
#include <cstdio>
#include <fstream>

#include "gpu/emulator/layouts.hpp"
#include "kernel.hpp"

namespace tests {
namespace {

using namespace gdn::gpu::emulator;

// A table's lines are: lane, element, register, row, column.
void expect_table(const std::string& name, gdn::gpu::Position (*place)(int, int), int entries) {
  const std::string path = GDNKIT_MATRIX_LAYOUTS "/" + name + ".csv";
  std::ifstream table(path);
  if (!table) throw Declined(path + " is missing; GDNKIT_MATRIX_LAYOUTS names its directory");
  const Note note(path);
  std::string line;
  std::getline(table, line);
  for (; std::getline(table, line); --entries) {
    int lane = 0, element = 0, row = 0, column = 0;
    const int fields =
        std::sscanf(line.c_str(), "%d,%d,%*[^,],%d,%d", &lane, &element, &row, &column);
    const gdn::gpu::Position ours = place(lane, element);
    expect(fields == 4 && ours.row == row && ours.column == column,
           "the layout differs at " + line);
  }
  expect(entries == 0, "the table has another number of elements");
}

template <class Layout>
void expect_tables(const std::string& family) {
  const std::string stem = family + "_bf16_16x16x16_";
  expect_table(stem + "A", Layout::a, Layout::kLanes * Layout::kA);
  expect_table(stem + "B", Layout::b, Layout::kLanes * Layout::kB);
  expect_table(stem + "CD", Layout::c, Layout::kLanes * Layout::kC);
}

PLAIN_TEST(amd_layouts, cdna2) { expect_tables<MfmaLayout>("cdna2"); }
PLAIN_TEST(amd_layouts, cdna3) { expect_tables<MfmaLayout>("cdna3"); }
PLAIN_TEST(amd_layouts, rdna3) { expect_tables<Rdna3Layout>("rdna3"); }
PLAIN_TEST(amd_layouts, rdna4) { expect_tables<Rdna4Layout>("rdna4"); }

}  // namespace
}  // namespace tests

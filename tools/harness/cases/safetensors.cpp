// A file is the length of its header in 8 little-endian bytes, the header in JSON, then the data.
#include "harness/cases/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/bad_input.hpp"
#include "harness/cases/spelling.hpp"
#include "harness/system/files.hpp"

namespace harness {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr size_t kLengthBytes = 8;
constexpr size_t kMaxHeaderBytes = 4 << 20;
constexpr size_t kMaxEntries = 1024;
constexpr size_t kMaxRank = 8;

template <class From, class To>
void convert(std::string_view from, std::byte* to) {
  for (size_t at = 0; at < from.size(); at += sizeof(From), to += sizeof(To)) {
    From stored;
    std::memcpy(&stored, from.data() + at, sizeof(From));
    const auto value = static_cast<To>(+stored);
    std::memcpy(to, &value, sizeof(To));
  }
}

void copy(std::string_view from, std::byte* to) {
  std::copy(from.begin(), from.end(), reinterpret_cast<char*>(to));
}

struct StoredType {
  const char* name;
  size_t bytes;
  gdn_dtype dtype;
  void (*load)(std::string_view, std::byte*);
};

// The first five are in the order of gdn_dtype.
constexpr StoredType kStoredTypes[] = {
    {"F32", 4, GDN_F32, copy},
    {"BF16", 2, GDN_BF16, copy},
    {"F16", 2, GDN_F16, copy},
    {"I32", 4, GDN_I32, copy},
    {"I64", 8, GDN_I64, copy},
    {"F64", 8, GDN_F32, convert<double, float>},
    {"I16", 2, GDN_I32, convert<std::int16_t, std::int32_t>},
    {"I8", 1, GDN_I32, convert<std::int8_t, std::int32_t>},
    {"U8", 1, GDN_I32, convert<std::uint8_t, std::int32_t>},
    {"U32", 4, GDN_I64, convert<std::uint32_t, int64_t>},
};

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  int64_t begin, end;
};

// What a file that is not safetensors seems to be, or null.
const char* other_format(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 4096);
  if (start.starts_with("PK")) {
    if (start.find(".pkl") != std::string_view::npos) return "a PyTorch .pt file (torch.save)";
    if (start.find(".npy") != std::string_view::npos) return "a NumPy .npz archive";
    return "a zip archive, such as a .pt or .npz file";
  }
  if (start.starts_with("\x93NUMPY")) return "a NumPy .npy file";
  if (start.starts_with("\x80")) return "a Python pickle, such as an old .pt file";
  if (start.starts_with("GGUF")) return "a GGUF file";
  if (start.starts_with("\x1f\x8b")) return "a gzip archive";
  if (start.starts_with("version https://git-lfs")) return "a Git LFS pointer";
  return nullptr;
}

std::string_view header_of(std::string_view bytes) {
  if (bytes.empty()) throw BadInput("the file is empty, expected safetensors");
  uint64_t length = 0;
  const bool opens = bytes.size() > kLengthBytes && bytes[kLengthBytes] == '{';
  if (opens) std::memcpy(&length, bytes.data(), kLengthBytes);
  if (opens && length <= std::min(bytes.size() - kLengthBytes, kMaxHeaderBytes)) {
    return bytes.substr(kLengthBytes, length);
  }
  if (const char* format = other_format(bytes)) {
    throw BadInput(std::string("this is ") + format +
                   ", expected safetensors (see safetensors.torch.save_file)");
  }
  if (!opens) throw BadInput("not a safetensors file: no JSON header follows the first 8 bytes");
  throw BadInput("the safetensors header claims " + std::to_string(length) + " bytes, but " +
                 (length > bytes.size() - kLengthBytes
                      ? "the file has " + std::to_string(bytes.size()) + ": is it truncated?"
                      : "at most " + std::to_string(kMaxHeaderBytes) + " are read"));
}

// A JSON parser would keep one of two equal keys silently, and nest without end.
Json parse_header(std::string_view text) {
  std::set<std::string> keys[2];
  std::string entry;
  const auto watch = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using Event = Json::parse_event_t;
    if (depth == 1 && event == Event::object_start) keys[1].clear();
    if ((event == Event::object_start && depth > 1) || (event == Event::array_start && depth > 2)) {
      throw BadInput("the header's entry " + quote(entry) + " is nested too deeply");
    }
    if (event != Event::key) return true;
    const auto& key = parsed.get_ref<const std::string&>();
    if (depth == 1) entry = key;
    if (!keys[depth - 1].insert(key).second) throw BadInput(quote(key) + " appears twice");
    if (keys[depth - 1].size() > kMaxEntries) {
      throw BadInput("the header has more than " + std::to_string(kMaxEntries) + " entries");
    }
    return true;
  };
  try {
    return Json::parse(text, watch);
  } catch (const Json::exception& error) {
    const std::string where = entry.empty() ? "" : " at or after " + quote(entry);
    throw BadInput("the safetensors header is not valid JSON" + where);
  }
}

Indices sizes_in(const Json& description, const char* field, const std::string& tensor) {
  const auto list = description.find(field);
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= uint64_t{INT64_MAX};
  };
  if (list == description.end() || !list->is_array() || list->size() > kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    throw BadInput(tensor + " has " + field + " " +
                   (list == description.end() ? "missing" : quote(list->dump())) +
                   ", expected a short list of sizes");
  }
  return list->get<Indices>();
}

const StoredType& type_in(const Json& description, const std::string& tensor) {
  const auto field = description.find("dtype");
  const bool named = field != description.end() && field->is_string();
  const std::string found = named ? field->get<std::string>() : "";
  std::vector<std::string> names;
  for (const StoredType& type : kStoredTypes) {
    if (found == type.name) return type;
    names.emplace_back(type.name);
  }
  throw BadInput(tensor + " has dtype " + quote(found) + ", expected one of " + join(names));
}

Entry parse_entry(const std::string& name, const Json& description, size_t data_bytes) {
  const std::string tensor = "tensor " + quote(name);
  const StoredType& type = type_in(description, tensor);
  const Shape shape = sizes_in(description, "shape", tensor);
  const Indices range = sizes_in(description, "data_offsets", tensor);
  if (range.size() != 2 || range[0] > range[1]) {
    throw BadInput(tensor + " has data_offsets " + to_string(range) + ", expected [begin, end]");
  }
  if (static_cast<uint64_t>(range[1]) > data_bytes) {
    throw BadInput(tensor + " ends at byte " + std::to_string(range[1]) + " of " +
                   std::to_string(data_bytes) + " bytes of data: is the file truncated?");
  }
  if (element_count({element_count(shape), static_cast<int64_t>(type.bytes)}) !=
      range[1] - range[0]) {
    throw BadInput(tensor + " has shape " + to_string(shape) + " of " + type.name +
                   ", which does not match its " + std::to_string(range[1] - range[0]) + " bytes");
  }
  return {name, &type, shape, range[0], range[1]};
}

// Shared bytes would let a small file ask for any amount of memory.
void refuse_overlaps(const std::vector<Entry>& entries) {
  for (auto a = entries.begin(); a != entries.end(); ++a) {
    for (auto b = entries.begin(); b != a; ++b) {
      if (std::max(a->begin, b->begin) >= std::min(a->end, b->end)) continue;
      throw BadInput("tensors " + quote(b->name) + " and " + quote(a->name) + " overlap");
    }
  }
}

// The pieces of the file, of which the first is kept in `header`.
std::vector<std::string_view> lay_out(const TensorFile& file, std::string& header) {
  Json json = Json::object();
  for (const auto& [key, value] : file.metadata) json["__metadata__"][key] = value;
  std::vector<std::string_view> pieces(1);
  int64_t offset = 0;
  for (const size_t width : {8, 4, 2}) {  // the widest first, which aligns every tensor
    for (const auto& [name, tensor] : file.tensors) {
      if (element_bytes(tensor.dtype()) != width) continue;
      const int64_t end = offset + static_cast<int64_t>(tensor.bytes());
      json[name]["dtype"] = kStoredTypes[tensor.dtype()].name;
      json[name]["shape"] = tensor.shape();
      json[name]["data_offsets"] = Indices{offset, end};
      pieces.emplace_back(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
      offset = end;
    }
  }
  header = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t length = header.size();
  header.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
  pieces[0] = header;
  return pieces;
}

}  // namespace

TensorFile parse_safetensors(std::string_view bytes) {
  const std::string_view header = header_of(bytes);
  const std::string_view data = bytes.substr(kLengthBytes + header.size());
  const Json json = parse_header(header);
  TensorFile file;
  std::vector<Entry> entries;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    if (entry.key() != "__metadata__") {
      entries.push_back(parse_entry(entry.key(), *entry, data.size()));
    } else if (entry->is_object()) {
      for (auto item = entry->begin(); item != entry->end(); ++item) {
        file.metadata[item.key()] = item->is_string() ? item->get<std::string>() : item->dump();
      }
    } else if (!entry->is_null()) {
      throw BadInput("__metadata__ is " + quote(entry->dump()) + ", expected an object");
    }
  }
  refuse_overlaps(entries);
  for (const Entry& entry : entries) {
    Tensor& tensor = file.tensors[entry.name] = Tensor(entry.type->dtype, entry.shape);
    file.stored_types[entry.name] = folded(entry.type->name);
    entry.type->load(data.substr(entry.begin, entry.end - entry.begin), tensor.data());
  }
  return file;
}

TensorFile read_safetensors(const std::string& path) {
  const MappedFile file(path);
  return naming_file(path, [&] { return parse_safetensors(file.bytes()); });
}

std::string serialize(const TensorFile& file) {
  std::string header;
  std::string bytes;
  for (const std::string_view piece : lay_out(file, header)) bytes += piece;
  return bytes;
}

void write_safetensors(const std::string& path, const TensorFile& file) {
  std::string header;
  replace_file(path, lay_out(file, header));
}

}  // namespace harness

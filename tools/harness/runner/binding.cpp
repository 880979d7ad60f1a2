#include "harness/runner/binding.hpp"

#include <algorithm>

#include "harness/cases/operands.hpp"

namespace harness {
namespace {

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Drops the wishes that the case cannot meet.
Placement possible(Placement placement, const Case& c) {
  const Indices lengths = c.lengths();
  placement.batched = placement.batched && c.sizes().tokens > 0 &&
                      c.offsets().back() == c.sizes().tokens &&
                      std::count(lengths.begin(), lengths.end(), lengths[0]) == std::ssize(lengths);
  placement.snapshots_in_pool = placement.snapshots_in_pool && placement.pool;
  return placement;
}

}  // namespace

Binding::Binding(const Case& c, const gdnkit::Plan& plan, Device& device,
                 const Placement& placement)
    : device_(device),
      placement_(possible(placement, c)),
      sizes_(c.sizes()),
      random_(placement.seed) {
  if (placement_.projection != Projection::kSeparate) {
    const bool with_z = c.has("z") && placement_.projection == Projection::kInterleaved;
    bind_projection(c, with_z ? std::vector<std::string>{"q", "k", "v", "z"}
                              : std::vector<std::string>{"q", "k", "v"});
    if (c.has("g")) bind_projection(c, {"beta", "g"});
  }
  for (const auto& [name, tensor] : c.inputs) {
    const bool implied = name == "cu_seqlens" && placement_.batched;
    gdn_view* view = plain_view(call_, name);
    if (view != nullptr && inputs_.count(name) == 0 && !implied) *view = bind_input(name, tensor);
  }
  for (const auto& [name, shape] : c.output_shapes()) {
    if (gdn_view* view = plain_view(call_, name)) *view = bind_output(name, shape);
  }
  for (const int64_t length : placement_.max_seqlen ? c.lengths() : Indices{}) {
    call_.max_seqlen = std::max({call_.max_seqlen, length, int64_t{1}});
  }
  bind_slots(c);
  const Carried states = bind_carried(c, "state", "snapshots");
  call_.state_in = states.in;
  call_.state_out = states.out;
  call_.snapshots = states.snapshots;
  if (c.has("conv_weight")) bind_convolution(c, plan);
  checkpoint();
}

Layout Binding::lay_out(gdn_dtype dtype, const Shape& shape, bool swap_last_axes) {
  const int64_t rank = std::ssize(shape);
  Indices order = iota(0, rank);
  std::reverse(order.begin(), order.end());
  if (swap_last_axes) std::swap(order[0], order[1]);
  return {dtype, shape, placement_.strides(shape, order, placement_, random_)};
}

Buffer Binding::allocate(const std::string& name, size_t bytes) {
  const Guard guard = random_.one_in(4) ? Guard::kBefore : Guard::kAfter;
  return {name, device_, bytes, placement_.guarded ? guard : Guard::kNone};
}

Binding::Placed Binding::place(const std::string& name, gdn_dtype dtype, const Shape& shape,
                               bool swap_last_axes) {
  const Layout layout = lay_out(dtype, shape, swap_last_axes);
  return {&buffers_.emplace_back(allocate(name, layout.bytes())), layout};
}

Shape Binding::token_shape(const Shape& rest) const {
  if (!placement_.batched) return joined({sizes_.tokens}, rest);
  return joined({sizes_.sequences, sizes_.tokens / sizes_.sequences}, rest);
}

Shape Binding::view_shape(const std::string& name, const Shape& shape) const {
  if (!is_per_token(name)) return shape;
  Shape rest(shape.begin() + 1, shape.end());
  const bool of_keys = name == "q" || name == "k" || name == "d_q" || name == "d_k";
  if (placement_.grouped_heads && !of_keys && !rest.empty()) {
    rest[0] /= sizes_.key_heads;
    rest.insert(rest.begin(), sizes_.key_heads);
  }
  return token_shape(rest);
}

gdn_view Binding::bind_input(const std::string& name, const Tensor& values, const Placed& placed) {
  inputs_[name] = {placed.buffer, {placed.layout}, values.dtype(), values.shape()};
  upload(name, values);
  return placed.buffer->view(placed.layout);
}

gdn_view Binding::bind_input(const std::string& name, const Tensor& values) {
  return bind_input(name, values, place(name, values.dtype(), view_shape(name, values.shape())));
}

gdn_view Binding::bind_output(const std::string& name, const Shape& shape) {
  const bool known = plain_view(call_, name) != nullptr;
  const Shape viewed = known ? view_shape(name, shape) : token_shape({shape[1], shape[2]});
  const Placed placed = place(name, placement_.output_dtype, viewed);
  outputs_[name] = {placed.buffer, {placed.layout}, placement_.output_dtype, shape};
  return placed.buffer->view(placed.layout);
}

gdn_view Binding::add_input(const std::string& name, const Tensor& values) {
  const gdn_view view = bind_input(name, values);
  checkpoint();
  return view;
}

gdn_view Binding::add_output(const std::string& name, int64_t heads, int64_t dim) {
  const gdn_view view = bind_output(name, {sizes_.tokens, heads, dim});
  checkpoint();
  return view;
}

// Puts the named tensors side by side: in each token's row, or in each key head's part of it.
void Binding::bind_projection(const Case& c, const std::vector<std::string>& names) {
  const gdn_dtype dtype = c[names[0]].dtype();
  const bool interleaved = placement_.projection == Projection::kInterleaved;
  const int64_t groups = interleaved ? sizes_.key_heads : 1;
  int64_t width = 0;
  for (const std::string& name : names) {
    if (c[name].dtype() != dtype) return;
    width += c[name].row_size() / groups;
  }
  const Placed rows = place("the projection of " + names[0], dtype,
                            token_shape(interleaved ? Shape{groups, width} : Shape{width}));
  int64_t first = 0;
  for (const std::string& name : names) {
    Shape extents(c[name].shape().begin() + 1, c[name].shape().end());
    extents[0] /= groups;
    if (interleaved && (name == "q" || name == "k")) extents.erase(extents.begin());
    *plain_view(call_, name) =
        bind_input(name, c[name], {rows.buffer, rows.layout.part(first, extents)});
    first += element_count(extents);
  }
}

void Binding::bind_slots(const Case& c) {
  const int64_t n = sizes_.sequences;
  const int64_t m = sizes_.snapshots;
  slots_ = placement_.slots(c, placement_, random_);
  const auto bind = [&](const char* name, const Indices& values) {
    return bind_input(name, Tensor::of_indices(values, random_.pick({GDN_I32, GDN_I64})));
  };
  if (placement_.pool && !c.has("initial_state") && !c.has("initial_history")) {
    slots_.read.assign(n, -1);
  }
  const bool reads = slots_.read != iota(0, n);
  const bool writes = slots_.write != iota(0, n);
  if (reads || (writes && placement_.pool)) call_.read_slots = bind("read_slots", slots_.read);
  if (writes || (reads && placement_.pool)) call_.write_slots = bind("write_slots", slots_.write);
  if (slots_.snapshot != iota(0, m)) call_.snapshot_slots = bind("snapshot_slots", slots_.snapshot);
}

// What is carried from call to call in slots: `kind` is "state" or "history".
Binding::Carried Binding::bind_carried(const Case& c, const std::string& kind,
                                       const std::string& snapshots) {
  const std::string initial = "initial_" + kind;
  const std::string final = "final_" + kind;
  const auto shapes = c.output_shapes();
  const auto place_slots = [&](const std::string& name, gdn_dtype dtype, int64_t count) {
    Shape shape = shapes.at(final);
    shape[0] = count;
    if (kind != "history" || placement_.taps_first || !placement_.history_window) {
      return place(name, dtype, shape, kind == "history" && placement_.taps_first);
    }
    const int64_t taps = shape.back()++;
    const Placed window = place(name, dtype, shape);
    return Placed{window.buffer, window.layout.part(1, {taps})};
  };
  const auto bind = [&](const std::string& name, const Placed& placed, const Indices& slots) {
    outputs_[name] = {placed.buffer, placed.layout.rows(slots), placed.layout.dtype,
                      shapes.at(name)};
    return placed.buffer->view(placed.layout);
  };

  Carried views;
  const bool in_place = placement_.pool && c.has(initial);
  const Placed out =
      place_slots(final, in_place ? c[initial].dtype() : placement_.state_dtype, slots_.count);
  views.out = bind(final, out, slots_.write);
  if (c.has(initial)) {
    const Placed in = in_place ? out : place_slots(initial, c[initial].dtype(), slots_.count);
    in.buffer->write(in.layout.rows(slots_.read), c[initial]);
    views.in = in.buffer->view(in.layout);
  } else if (placement_.pool) {
    if (slots_.read != Indices(sizes_.sequences, -1)) {  // the case brings only the other kind
      out.buffer->write(out.layout.rows(slots_.read), Tensor(out.layout.dtype, shapes.at(final)));
    }
    views.in = views.out;
  }
  if (c.has("snapshot_at")) {
    views.snapshots =
        bind(snapshots,
             placement_.snapshots_in_pool
                 ? out
                 : place_slots(snapshots, placement_.snapshot_dtype, slots_.snapshot_count),
             slots_.snapshot);
  }
  return views;
}

void Binding::bind_convolution(const Case& c, const gdnkit::Plan& plan) {
  for (const char* name : {"conv_weight", "conv_bias"}) {
    if (c.has(name)) set_fused(call_, plan, name, bind_input(name, c[name]));
  }
  if (sizes_.conv_width == 1) return;
  const Carried histories = bind_carried(c, "history", "history_snapshots");
  set_fused(call_, plan, "initial_history", histories.in);
  set_fused(call_, plan, "final_history", histories.out);
  set_fused(call_, plan, "history_snapshots", histories.snapshots);
}

void Binding::upload(const std::string& input, const Tensor& values) {
  const Stored& stored = inputs_.at(input);
  if (values.shape() != stored.shape) {
    throw BadInput(input + " has shape " + to_string(values.shape()) + ", expected " +
                   to_string(stored.shape));
  }
  if (values.dtype() == stored.dtype) return stored.buffer->write(stored.pieces, values);
  stored.buffer->write(stored.pieces, values.as(stored.dtype));
}

Tensors Binding::download() const {
  Tensors tensors;
  for (const auto& [name, stored] : outputs_) {
    stored.buffer->read(stored.pieces, tensors[name] = Tensor(stored.dtype, stored.shape));
  }
  return tensors;
}

void Binding::checkpoint() {
  if (!placement_.guarded) return;
  for (Buffer& buffer : buffers_) buffer.checkpoint();
}

void Binding::check(bool outputs_may_change) const {
  for (const Buffer& buffer : buffers_) {
    std::vector<Layout> written;
    for (const auto& [name, stored] : outputs_) {
      if (!outputs_may_change || stored.buffer != &buffer) continue;
      written.insert(written.end(), stored.pieces.begin(), stored.pieces.end());
    }
    buffer.check(written);
  }
}

}  // namespace harness

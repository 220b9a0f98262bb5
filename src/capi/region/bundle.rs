//! Bundles: named tensors that describe themselves, written and read in place. A bundle is one run
//! of bytes with no pointers in it, so these calls work on any memory.
//!
//! To send one, write it into a channel's slot or a latest value's buffer, and commit it with a
//! layout that has TENON_LAYOUT_BUNDLE. To share one, create a region with TENON_REGION_BUNDLE and
//! TENON_REGION_UNPUBLISHED, write the bundle into it, and publish it. A reader that asks with the
//! same flag is never given plain bytes. Read a latest value's bundle into a buffer that is aligned
//! to TENON_BUNDLE_ALIGNMENT, so that the tensors are too.
//!
//! A reader need not trust the writer. Whatever the bytes hold, and even if they change during the
//! call, every tensor that it is given lies within them.

use std::ffi::{CStr, c_char, c_void};

use super::base::tenon_status;
use super::dtype::tenon_dtype;
use super::layout::{describe_element, read_element, read_layout, tenon_layout};
use super::support::{
    Out, OutArray, boundary, check_array, read_array, read_str, write_unless_null,
};
use crate::error::{Error, Result};
use crate::region::bundle::{self, Arrangement, Bundle, Elements, Tensor};
use crate::region::{Content, Layout, MAX_RANK};
use crate::sys::copy::racing_copy;

/// Each tensor starts at a multiple of this many bytes from its bundle's start. Slots, a latest
/// value's buffers and regions are at least as aligned.
pub const TENON_BUNDLE_ALIGNMENT: u64 = 64;
/// The most bytes in a tensor's name.
pub const TENON_BUNDLE_MAX_NAME_LENGTH: usize = 255;
/// The most tensors in a bundle.
pub const TENON_BUNDLE_MAX_TENSORS: usize = 1048576;

const _: () = assert!(TENON_BUNDLE_ALIGNMENT == bundle::ALIGNMENT);
const _: () = assert!(TENON_BUNDLE_MAX_NAME_LENGTH == bundle::MAX_NAME_LENGTH);
const _: () = assert!(TENON_BUNDLE_MAX_TENSORS == bundle::MAX_TENSORS);

/// A tensor to put in a bundle.
#[repr(C)]
pub struct tenon_tensor_desc {
    /// UTF-8 text that no other tensor in the bundle has.
    pub name: *const c_char,
    /// The element whose indices are all 0. NULL leaves the tensor to be filled in place.
    pub data: *const c_void,
    /// The bytes from one index to the next in each dimension of `data`, which may be zero or
    /// negative. NULL means C order. The copy is always in C order.
    pub strides: *const i64,
    /// The type of an element, or zero if `record_size` is set.
    pub dtype: tenon_dtype,
    /// The number of dimensions, at most 8. With 0 there is one element.
    pub rank: u32,
    /// 0, or in place of `dtype` the bytes in an opaque element.
    pub record_size: u64,
    /// A number of your choice that tells records of one size apart, or 0.
    pub record_id: u64,
    /// `rank` extents, outermost first, which may be 0. The rest are ignored.
    pub shape: [u64; 8],
}

/// A tensor in a bundle. All but its elements is a copy, which the writer cannot change.
#[repr(C)]
pub struct tenon_tensor {
    /// The elements, in C order, inside the bundle. They are writable if the bundle is.
    pub data: *mut c_void,
    /// The bytes of all the elements.
    pub size: u64,
    /// Zero for opaque records.
    pub dtype: tenon_dtype,
    /// The number of dimensions.
    pub rank: u32,
    /// The bytes in an opaque element, or 0 for numbers.
    pub record_size: u64,
    /// The id that the writer gave its records, or 0.
    pub record_id: u64,
    /// `rank` extents, then zeros.
    pub shape: [u64; 8],
    /// Terminated UTF-8 text.
    pub name: [c_char; 256],
}

/// # Safety
/// The name in `desc` is NULL or a string.
unsafe fn read_tensor(desc: &tenon_tensor_desc) -> Result<Tensor<'_>> {
    // SAFETY: the name is NULL or a string.
    let name = unsafe { read_str(desc.name, "its name") }?;
    let name = name.ok_or_else(|| error!(InvalidArgument, "its name is NULL"))?;
    let element = read_element(desc.dtype, desc.record_size, "tensor")?
        .ok_or_else(|| error!(InvalidArgument, "it needs a dtype or a record_size"))?;
    let rank = desc.rank;
    let shape = desc.shape.get(..rank as usize);
    let shape = shape
        .ok_or_else(|| error!(InvalidArgument, "the rank is {rank}; the most is {MAX_RANK}"))?;
    Tensor::new(name, Layout::new(element, shape)?, desc.record_id)
}

/// # Safety
/// The strides in `desc` are NULL, or as many as `layout` has dimensions.
unsafe fn read_elements<'a>(desc: &tenon_tensor_desc, layout: &'a Layout) -> Result<Elements<'a>> {
    let count = if desc.strides.is_null() { 0 } else { layout.shape().len() };
    // SAFETY: there are `count` strides.
    Elements::new(desc.data.cast(), layout, unsafe { read_array(desc.strides, count, "strides") }?)
}

/// Checks every tensor, and says which one is at fault.
///
/// # Safety
/// The pointers in `descs` are NULL or valid.
unsafe fn arrange(descs: &[tenon_tensor_desc]) -> Result<Arrangement<'_>> {
    Arrangement::new(descs.iter().enumerate().map(|(index, desc)| {
        // SAFETY: the pointers are NULL or valid.
        unsafe {
            let tensor = read_tensor(desc);
            let checked = tensor.and_then(|it| read_elements(desc, &it.layout).map(|_| it));
            checked.map_err(|error| blame(error, index, desc.name))
        }
    }))
}

/// # Safety
/// `name` is NULL or a string.
#[cold]
unsafe fn blame(error: Error, index: usize, name: *const c_char) -> Error {
    // SAFETY: a name that is not NULL is a string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_str().ok());
    match name.flatten().filter(|name| name.len() <= bundle::MAX_NAME_LENGTH) {
        Some(name) => error.context(format_args!("tensor {name:?}")),
        None => error.context(format_args!("tensor {index}")),
    }
}

/// Gives the bytes that a bundle of these tensors takes. It reads none of their elements.
///
/// Beyond the elements it takes 32 bytes, and for each tensor 40, its name, 8 for each dimension
/// and up to 63 of padding.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: TENON_ERR_INVALID_ARGUMENT, also for a name that is repeated or too long;
/// TENON_ERR_LIMIT_EXCEEDED for too many tensors, or more than 2^56 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_bundle_measure(
    tensors: *const tenon_tensor_desc,
    count: usize,
    out_size: *mut u64,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, arrangement) = unsafe {
            (Out::new(out_size, "out_size")?, arrange(read_array(tensors, count, "tensors")?)?)
        };
        out.write(arrangement.size());
        Ok(())
    })
}

/// Writes a bundle of these tensors to `out_bundle`, which must overlap none of the inputs. It
/// copies each tensor that has `data`, and leaves the old bytes where the others' elements go.
/// `out_pointers` receives the address of each tensor's elements, or is NULL. `out_size` receives
/// the bundle's size, or is NULL.
///
/// A write that fails changes no byte of `out_bundle`.
///
/// Ownership: nothing changes hands.
/// Threads: any.
/// Errors: those of tenon_bundle_measure(); TENON_ERR_BUFFER_TOO_SMALL, with `*out_size` set, if
/// the bundle does not fit `capacity`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_bundle_write(
    tensors: *const tenon_tensor_desc,
    count: usize,
    out_bundle: *mut c_void,
    capacity: usize,
    out_pointers: *mut *mut c_void,
    out_size: *mut u64,
) -> tenon_status {
    boundary(|| {
        if capacity > 0 {
            check_array(out_bundle.cast::<u8>(), capacity, "out_bundle")?;
        }
        // SAFETY: the pointer is NULL or valid.
        let descs = unsafe { read_array(tensors, count, "tensors") }?;
        // SAFETY: the pointers in the structs are NULL or valid.
        let arrangement = unsafe { arrange(descs) }?;
        let size = arrangement.size();
        if size > capacity as u64 {
            // SAFETY: the pointer is NULL or valid.
            unsafe { write_unless_null(out_size, size) };
            return Err(error!(
                BufferTooSmall,
                "a bundle of {size} bytes does not fit in {capacity}"
            ));
        }
        let at = |offset: u64| out_bundle.cast::<u8>().wrapping_add(offset as usize);
        // SAFETY: the whole bundle fits the caller's buffer.
        arrangement.write_frame(|offset, bytes| unsafe {
            racing_copy(bytes.as_ptr(), at(offset), bytes.len());
        })?;
        for (index, (desc, tensor)) in descs.iter().zip(arrangement.tensors()).enumerate() {
            // SAFETY: the caller vouches for the elements, and for room for `count` pointers.
            unsafe {
                if !desc.data.is_null() {
                    read_elements(desc, &tensor.layout)?.copy_to(at(tensor.offset));
                }
                if !out_pointers.is_null() {
                    out_pointers.add(index).write_unaligned(at(tensor.offset).cast());
                }
            }
        }
        // SAFETY: the pointer is NULL or valid.
        unsafe { write_unless_null(out_size, size) };
        Ok(())
    })
}

/// # Safety
/// `bundle` is NULL, or has `size` readable bytes for as long as the result lives.
unsafe fn open(bundle: *const c_void, size: usize) -> Result<Bundle<impl Fn(usize, &mut [u8])>> {
    if size > 0 {
        check_array(bundle.cast::<u8>(), size, "bundle")?;
    }
    // SAFETY: a `Bundle` asks for no bytes past `size`.
    Bundle::open(size, move |offset, buffer: &mut [u8]| unsafe {
        racing_copy(bundle.cast::<u8>().add(offset), buffer.as_mut_ptr(), buffer.len());
    })
}

fn describe(bundle: *const c_void, tensor: &Tensor<'_>) -> tenon_tensor {
    let (dtype, record_size) = describe_element(tensor.layout.element());
    let mut name = [0; 256];
    name.iter_mut().zip(tensor.name.bytes()).for_each(|(to, from)| *to = from as c_char);
    tenon_tensor {
        data: bundle.wrapping_byte_add(tensor.offset as usize).cast_mut(),
        size: tensor.layout.size(),
        dtype,
        rank: tensor.layout.shape().len() as u32,
        record_size,
        record_id: tensor.record_id,
        shape: tensor.layout.padded_shape(),
        name,
    }
}

/// Lists the tensors of the bundle that starts these `size` bytes, in their writer's order. No two
/// overlap or share a name. `out_tensors` may be NULL, to ask for the count alone.
///
/// Ownership: each tensor's `data` is valid for as long as the bundle's memory is.
/// Threads: any.
/// Errors: TENON_ERR_MISMATCH if the bytes are not a bundle; TENON_ERR_CORRUPT if it is damaged or
/// cut short; TENON_ERR_UNSUPPORTED if it has a later release's format; TENON_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_bundle_list(
    bundle: *const c_void,
    size: usize,
    out_tensors: *mut tenon_tensor,
    capacity: usize,
    out_count: *mut usize,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, opened) = unsafe {
            (OutArray::new(out_tensors, capacity, out_count, "out_tensors")?, open(bundle, size)?)
        };
        opened.list(|tensors| out.write(tensors.iter().map(|tensor| describe(bundle, tensor))))
    })
}

/// Finds a tensor by its name, in time that grows with the logarithm of their number. `wanted` is
/// the type and shape that it must have, as for a message, or NULL.
///
/// Ownership: the tensor's `data` is valid for as long as the bundle's memory is.
/// Threads: any.
/// Errors: TENON_ERR_NOT_FOUND; TENON_ERR_MISMATCH if the bytes are not a bundle, or the tensor is
/// not what is wanted; TENON_ERR_CORRUPT if the search meets damage; TENON_ERR_UNSUPPORTED if the
/// bundle has a later release's format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_bundle_find(
    bundle: *const c_void,
    size: usize,
    name: *const c_char,
    wanted: *const tenon_layout,
    out_tensor: *mut tenon_tensor,
) -> tenon_status {
    boundary(|| {
        // SAFETY: the pointers are NULL or valid.
        let (out, name, wanted, opened) = unsafe {
            let out = Out::new(out_tensor, "out_tensor")?;
            (out, read_str(name, "name")?, read_layout(wanted, "wanted")?, open(bundle, size)?)
        };
        let name = name.ok_or_else(|| error!(InvalidArgument, "name is NULL"))?;
        opened.find(name, |tensor| {
            if let Some(wanted) = wanted {
                wanted
                    .expect(Some(&Content::Array(tensor.array_type()?)), tensor.layout.size())
                    .map_err(|error| error.context(format_args!("tensor {name:?}")))?;
            }
            out.write(describe(bundle, tensor));
            Ok(())
        })
    })
}

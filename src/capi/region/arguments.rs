//! Reads the names, flags and layouts that regions, channels and latest values are made with.

use std::ffi::c_char;

use super::base::tenon_os_handle;
use super::layout::read_element;
use super::region::{
    TENON_REGION_ANY_OWNER, TENON_REGION_BUNDLE, TENON_REGION_FROM_OS_HANDLE,
    TENON_REGION_MAX_RANK, TENON_REGION_NAMELESS, TENON_REGION_PERSISTENT, TENON_REGION_PREFAULT,
    TENON_REGION_READ_ONLY, TENON_REGION_RELAXED, TENON_REGION_SPARSE,
    TENON_REGION_UNLINK_ON_CLOSE, tenon_region_desc,
};
use super::support::{Handle, Out, check_flags, handles, read_array, read_str, write_text};
use crate::error::Result;
use crate::region::{self, CreateOptions, Expected, Guid, Layout, Name, OpenOptions, Role, Trust};
use crate::sys::OsHandle;

const CREATE_FLAGS: u32 = TENON_REGION_PERSISTENT
    | TENON_REGION_NAMELESS
    | TENON_REGION_UNLINK_ON_CLOSE
    | TENON_REGION_SPARSE
    | TENON_REGION_PREFAULT;

/// Checks the options that every kind of region is created with.
pub fn create_options(flags: u32, mode: u32) -> Result<CreateOptions> {
    check_flags(flags, CREATE_FLAGS, "desc->flags")?;
    let options = CreateOptions {
        mode: if mode == 0 { CreateOptions::default().mode } else { mode },
        nameless: flags & TENON_REGION_NAMELESS != 0,
        persistent: flags & TENON_REGION_PERSISTENT != 0,
        unlink_on_close: flags & TENON_REGION_UNLINK_ON_CLOSE != 0,
        sparse: flags & TENON_REGION_SPARSE != 0,
        prefault: flags & TENON_REGION_PREFAULT != 0,
        ..CreateOptions::default()
    };
    options.check().map(|()| options)
}

/// Gives the name and the layout that `desc` states.
///
/// # Safety
/// The pointers in `desc` are NULL or valid.
pub unsafe fn read_name_and_layout(
    desc: &tenon_region_desc,
) -> Result<(Option<Name>, Option<Layout>)> {
    check_flags(desc.reserved, 0, "desc->reserved")?;
    ensure!(
        desc.os_handle == 0 || desc.flags & TENON_REGION_FROM_OS_HANDLE != 0,
        InvalidArgument,
        "desc->os_handle is set, but desc->flags lacks TENON_REGION_FROM_OS_HANDLE"
    );
    // SAFETY: the name is NULL or a string.
    let name = unsafe { read_desc_name(desc.name) }?;
    let guid = Some(Guid::from(desc.guid)).filter(|guid| !guid.is_zero());
    ensure!(
        name.is_none() || guid.is_none(),
        InvalidArgument,
        "set desc->name or desc->guid, not both"
    );
    let name = name.or(guid.map(Name::from));

    let rank = desc.rank;
    ensure!(
        rank <= TENON_REGION_MAX_RANK,
        InvalidArgument,
        "desc->rank is {rank}; the most is {TENON_REGION_MAX_RANK}"
    );
    let Some(element) = read_element(desc.dtype, desc.record_size, "desc")? else {
        ensure!(rank == 0, InvalidArgument, "a shape needs desc->dtype or desc->record_size");
        return Ok((name, None));
    };
    // SAFETY: the shape is NULL or has `rank` extents.
    let shape = unsafe { read_array(desc.shape, rank as usize, "desc->shape") }?;
    Ok((name, Some(Layout::new(element, shape)?)))
}

pub fn read_role(flags: u32, layout: Option<Layout>) -> Result<Role> {
    if flags & TENON_REGION_BUNDLE == 0 {
        return Ok(Role::Array);
    }
    if let Some(layout) = layout {
        ensure!(
            layout == Layout::bytes(layout.size())?,
            InvalidArgument,
            "a bundle's region is one dimension of uint8, not {layout}"
        );
        region::bundle::check_size(layout.size())?;
    }
    Ok(Role::Bundle)
}

/// # Safety
/// `name` is NULL or a string.
pub unsafe fn read_name(name: *const c_char) -> Result<Name> {
    // SAFETY: the name is NULL or a string.
    let text = unsafe { read_str(name, "name") }?;
    Name::parse(text.ok_or_else(|| error!(InvalidArgument, "name is NULL"))?)
}

/// # Safety
/// `name` is NULL or a string.
pub unsafe fn read_desc_name(name: *const c_char) -> Result<Option<Name>> {
    // SAFETY: the name is NULL or a string.
    unsafe { read_str(name, "desc->name") }?.map(Name::parse).transpose()
}

/// The `name` field of an info struct.
pub fn name_field(name: &str) -> [c_char; 256] {
    let mut field = [0; 256];
    write_text(&mut field, name);
    field
}

pub fn open_options(flags: u32, layout: Option<Layout>) -> OpenOptions {
    let has = |flag| flags & flag != 0;
    let expect = if has(TENON_REGION_RELAXED) { Expected::Fitting } else { Expected::Exactly };
    OpenOptions {
        trust: if has(TENON_REGION_ANY_OWNER) { Trust::Anybody } else { Trust::Owner },
        expected: layout.map_or(Expected::Stored, expect),
        read_only: has(TENON_REGION_READ_ONLY),
        prefault: has(TENON_REGION_PREFAULT),
    }
}

pub fn is_read_only_export(flags: u32) -> Result<bool> {
    check_flags(flags, TENON_REGION_READ_ONLY, "flags").map(|()| flags != 0)
}

/// Gives the caller the handle that `export` makes.
///
/// # Safety
/// `out` is NULL or valid.
pub unsafe fn write_export<H: Handle>(
    handle: *mut H,
    export: impl FnOnce(&H::Object) -> Result<OsHandle>,
    out: *mut tenon_os_handle,
) -> Result<()> {
    // SAFETY: the pointer is NULL or valid.
    let out = unsafe { Out::new(out, "out_os_handle") }?;
    out.write(handles::with(handle, export)?.into_value());
    Ok(())
}

# The step `arm` of `./dev release-check`: builds for 64-bit Arm, and tests under QEMU.

install_arm_tools() { install_debs g++-aarch64-linux-gnu qemu-user; }

arm_debs=(gemmi-dev libabsl-dev libc6-dev libfmt-dev libgmock-dev libhwy-dev liblapacke-dev
  libopenblas-dev libstdc++6)

# unpack_arm_debs SYSROOT. Installing Debian's arm64 packages could remove the machine's own, so
# APT only downloads them, with a state of its own, and they are unpacked into this folder.
unpack_arm_debs() {
  local sysroot=$1 state=$1/apt deb link
  [[ $(cat "$sysroot/packages" 2>/dev/null) == "${arm_debs[*]}" ]] && return
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state")
  rm -rf "$sysroot"
  mkdir -p "$state"/{archives,lists}/partial
  touch "$state/status"
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${arm_debs[@]}"
  for deb in "$state"/archives/*.deb; do dpkg-deb --extract "$deb" "$sysroot"; done
  rm -r "$state"
  # Absolute links would lead out of the folder.
  find "$sysroot" -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  # An installation would make these links, with update-alternatives.
  local lib=$sysroot/usr/lib/aarch64-linux-gnu
  ln -sfr "$lib"/openblas-pthread/*.so* "$lib"
  ln -sfr "$lib/openblas-pthread/pkgconfig/openblas.pc" "$lib/pkgconfig"
  ln -sfr "$lib/openblas-pthread/pkgconfig/lapack-openblas.pc" "$lib/pkgconfig/lapack.pc"
  echo "${arm_debs[*]}" >"$sysroot/packages"
}

check_arm() {
  local sysroot=$build/arm-sysroot
  unpack_arm_debs "$sysroot"
  printf "[constants]\nsysroot = '%s'\n" "$sysroot" >"$sysroot/constants.ini"
  configure "$build/arm" -Dpython=disabled \
    --cross-file "$sysroot/constants.ini" --cross-file "$root/tools/dev/aarch64.ini"
  meson compile -C "$build/arm"
  # QEMU's default processor has pointer authentication, which is slow to emulate.
  export QEMU_CPU=cortex-a72 QEMU_LD_PREFIX=$sysroot
  # Failing every allocation in turn would take long, and is the same on any processor.
  export TENSORPLUG_FAILURE_STRIDE=41
  step arm-tests meson_test "$build/arm" --no-suite conformance --timeout-multiplier 10
  # The device does not open unless it can use NEON. The case that is left out starts a thread in
  # the child of a fork, which crashes QEMU 7.2 itself.
  qemu-aarch64 "$build/arm/tests/conformance/tensorplug-check" 'cpu(simd=neon)' \
    --only '*-time.fork' --timeout 600 --junit "$report"
}

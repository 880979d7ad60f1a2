def platform_name():
    return "cpu_without_triton.platform.CpuWithoutTriton"

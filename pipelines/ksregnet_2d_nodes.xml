<?xml version="1.0" encoding="UTF-8"?>
<!-- The chain of ksregnet_2d.xml, with one node for each gadget and plain MRD between them.
     docs/own-gadget.md shows how to put a node of your own between two of these. -->
<configuration>
  <version>2</version>

  <readers>
    <reader><dll>gadgetron_core_readers</dll><classname>AcquisitionReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>WaveformReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>ImageReader</classname></reader>
  </readers>
  <writers>
    <writer><dll>gadgetron_core_writers</dll><classname>ImageWriter</classname></writer>
  </writers>

  <stream>
    <external>
      <execute name="ksregnet_node" target="run" type="python"/>
      <configuration part="first">
        <gadget name="spoke_accumulator">
          <property name="spokes" value="13"/>
        </gadget>
      </configuration>
    </external>
    <!-- Out: each window's spokes, as acquisitions. -->

    <external>
      <execute name="ksregnet_node" target="run" type="python"/>
      <configuration part="middle">
        <gadget name="inverse_nufft"/>
      </configuration>
    </external>
    <!-- Out: the prior (series 0) and coil maps (5); then each frame's acquisitions and undersampled image (3). -->

    <external>
      <execute name="ksregnet_node" target="run" type="python"/>
      <configuration part="middle">
        <property name="threads" value="1"/>
        <gadget name="ksregnet_registration">
          <property name="method" value="iterated"/>
          <property name="device" value="auto"/>
        </gadget>
      </configuration>
    </external>
    <!-- Out: the same, with each frame's field (4). -->

    <external>
      <execute name="ksregnet_node" target="run" type="python"/>
      <configuration part="middle">
        <property name="threads" value="1"/>
        <gadget name="contour_propagation">
          <!-- <property name="contours" value="target.nii.gz"/> -->
        </gadget>
      </configuration>
    </external>
    <!-- Out: positions, moved masks (2) and deformed images (1). -->

    <external>
      <execute name="ksregnet_node" target="run" type="python"/>
      <configuration part="last">
        <gadget name="gate"/>
      </configuration>
    </external>
    <!-- Out: the client's images. -->
  </stream>
</configuration>
